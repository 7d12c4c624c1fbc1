"""anomalib's PatchCore on the draws and test images of defects.py.

    pip install anomalib
    python benchmarks/defects_patchcore.py SET [--backbone wide_resnet50_2]

It has anomalib's defaults: layers 2 and 3, 256 px, a tenth of the patches, 9 neighbours.
"""

import argparse
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from anomalib.models import Patchcore
from defects import DRAWS, pixel_scores
from labelled_sets import LabelledSet, mean_and_spread, read_table
from PIL import Image
from processes import print_table
from sklearn.metrics import roc_auc_score
from torchvision.transforms.functional import to_tensor


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--backbone", default="wide_resnet50_2")
    options, rows = parser.parse_args(), []
    data = LabelledSet(options.set.resolve())
    transform = Patchcore.configure_pre_processor().transform
    is_bad = [path.parent.name != "good" for path in data.test_images]

    def read(path: Path) -> torch.Tensor:
        return transform(to_tensor(Image.open(path).convert("RGB")))[None]

    for shots in (4, 16):
        found, seconds = [], 0.0
        for draw in range(DRAWS):
            torch.manual_seed(draw)
            model = Patchcore(backbone=options.backbone).model.train()
            for row in read_table(data.root / f"good-{shots}-{draw}.csv"):
                model(read(data.root / row["path"]))
            model.subsample_embedding(0.1)
            started, scores, maps = time.perf_counter(), [], []
            for path in data.test_images:
                answer, size = model.eval()(read(path)), Image.open(path).size[::-1]
                scores.append(float(answer.pred_score))
                maps.append(F.interpolate(answer.anomaly_map, size, mode="bilinear")[0, 0].numpy())
            seconds += time.perf_counter() - started
            found.append([roc_auc_score(is_bad, scores), *pixel_scores(data, maps)])
        means, pace = map(mean_and_spread, zip(*found, strict=True)), DRAWS * len(is_bad) / seconds
        rows.append([data.root.name, str(shots), *means, f"{pace:.1f}"])
    print_table(["Set", "Good images", "Image AUROC", "Pixel AUROC", "Pixel AP", "Images/s"], rows)


if __name__ == "__main__":
    main()
