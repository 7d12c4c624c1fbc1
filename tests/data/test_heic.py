"""Our HEIC library only decodes, so these two flat drawings are kept ready encoded."""

import base64

import numpy as np
import pytest
from image_files import difference

from twinlens import InputError, read_image
from twinlens.data.images import decoders

# 96x64, black with a (200, 40, 40) top left quarter; a rotation box and EXIF orientation 6.
TURNED = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAL0AAgAAAAACggABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADA"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAr"
    "QgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAAB"
    "AA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEF"
    "gQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAOltZGF0AAAAuSgBrwngxxc5dV///Gk///v6DyH7BMdJBKf/"
    "8GlQ74Ca//mFVdRwWHy026fvv6FTaVI7uBOt5HnPiHS8oqVxaeGaLMVuNfoHGm7QSp/LRsLb0bT8hsiXB+wAuOeEOoH3"
    "4hff7E/yWTaxnZ6bEqL//65KID5O/r/1le1AkW10sf/H3c4dkv50q2HQYiYwS7bVW+mR+TQqnfLjK3ULI3WCZQly7l27"
    "Jb971fl+y/X/y3uMy3kUfo+7HFBgAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)
# 64x64, 10 bits, one grey: 100 of 255.
DEEP_GREY = base64.b64decode(
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAU9tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABcwABAAAAAAAAABMAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAAz2lwcnAAAACwaXBjbwAAAHNodmNDAQQIAAAAnfgAAAAAHvAA/Pz6+gAADwNgAAEA"
    "F0ABDAH//wQIAAADAJ34AAADAAAeugJAYQABACdCAQEECAAAAwCd+AAAAwAAHsCCBBNlupJKa5sCAAADADIAAAMAAhBi"
    "AAEAB0QBwXKwIkAAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAOcGl4aQAAAAABCgAAABdp"
    "cG1hAAAAAAAAAAEAAQSBAgMEAAAAG21kYXQAAAAPKAGuCfBkPJZv+0cD/mlw"
)


@pytest.fixture(params=["pi_heif", "pillow_heif"])
def library(request, monkeypatch):
    pytest.importorskip(request.param)
    monkeypatch.setattr(decoders, "_HEIC_MODULES", ("absent", request.param))


def test_without_a_library_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(decoders, "_HEIC_MODULES", ("absent",))
    with pytest.raises(InputError, match="'heic' extra"):
        read_image(TURNED)


def test_a_phone_picture_is_turned_once(library):
    expected = np.zeros((96, 64, 3))
    expected[:48, 32:] = (200, 40, 40)
    assert difference(read_image(TURNED), expected).mean() < 3


def test_declared_depth_is_scaled_and_not_stretched(library):
    assert difference(read_image(DEEP_GREY), 100).max() <= 1
