"""anomalib's PatchCore on the draws and test images of defects.py.

    pip install anomalib
    python benchmarks/defects_patchcore.py SET [--backbone wide_resnet50_2]

It has anomalib's defaults: layers 2 and 3, 256 px, a tenth of the patches, 9 neighbours.
If its coreset loop exhausts the memory under glibc, set MALLOC_MMAP_THRESHOLD_=4000000.
"""

import argparse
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

    # The draws share the test images' features, which take most of the time.
    extractor = Patchcore(backbone=options.backbone).model.feature_extractor.eval()
    features = [extractor(read(path)) for path in data.test_images]
    for shots in (4, 16):
        found = []
        for draw in range(DRAWS):
            torch.manual_seed(draw)
            model = Patchcore(backbone=options.backbone).model.train()
            for row in read_table(data.root / f"good-{shots}-{draw}.csv"):
                model(read(data.root / row["path"]))
            model.subsample_embedding(0.1)
            scores, maps = [], []
            for path, own in zip(data.test_images, features, strict=True):
                model.feature_extractor.forward = lambda _, own=own: own
                answer, size = model.eval()(read(path)), Image.open(path).size[::-1]
                scores.append(float(answer.pred_score))
                maps.append(F.interpolate(answer.anomaly_map, size, mode="bilinear")[0, 0].numpy())
            found.append([roc_auc_score(is_bad, scores), *pixel_scores(data, maps)])
        rows.append([data.root.name, str(shots), *map(mean_and_spread, zip(*found, strict=True))])
    print_table(["Set", "Good images", "Image AUROC", "Pixel AUROC", "Pixel AP"], rows)


if __name__ == "__main__":
    main()
