"""The papers. Each method's file holds its heads, its state and its loss.

| File                  | Holds                                                              |
|-----------------------|--------------------------------------------------------------------|
| `simsiam.py`          | SimSiam: two views, a predictor and a stop-gradient                |
| `msn.py`              | MSN: masked views predict a whole view's prototypes                |
| `pmsn.py`             | PMSN: MSN with a power-law prior                                   |
| `byol.py`             | BYOL: predicting a momentum network                                |
| `simclr.py`           | SimCLR: contrast within the batch                                  |
| `moco.py`             | MoCo v1 and v2: contrast against a queue, with shuffled batch norm |
| `moco_v3.py`          | MoCo v3: contrast against the batch's momentum keys                |
| `instdisc.py`         | InstDisc: contrast against a bank of every image                   |
| `base.py`             | `Method` and `Batch`, which are all that the training loop sees    |
| `registry.py`         | From settings to the method                                        |
| `direct_predictor.py` | DirectPred, the predictor with which `fit` runs SimSiam            |
| `recipes/`            | Each paper's encoder, views and optimiser, and recipes as TOML     |

The methods' settings are in `core/settings/methods.py`, and the loop is `training/loop.py`.
"""
