"""The real Hub client, talking to an imitation of the Hub inside this process."""

import errno
import hashlib
import json

import huggingface_hub
import pytest
import timm
import transformers
from huggingface_hub import constants
from huggingface_hub.utils import _http
from random_weights import assert_same_features, normalised, random_images, scramble
from safetensors.torch import save, save_file

from twinlens.encoders import loading
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError, TwinlensError

httpx = getattr(_http, "httpx2", None) or _http.httpx
COMMIT = "1" * 40


class Hub:
    def __init__(self):
        self.model = scramble(timm.create_model("test_resnet", num_classes=0))
        colours = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}
        config = {"architecture": "test_resnet", "pretrained_cfg": colours}
        self.files = {
            "config.json": json.dumps(config).encode(),
            "model.safetensors": save(self.model.state_dict()),
            "README.md": b"---\nlicense: mit\n---\n",
        }
        self.requests, self.reachable, self.short_downloads = [], True, 0
        self.status = None

    def answer(self, request):
        self.requests.append(request.url.path)
        if not self.reachable:
            raise httpx.ConnectError("no route")
        if self.status:
            return httpx.Response(self.status, content=b"<html>")
        name = request.url.path.rpartition("/")[2]
        if not request.url.path.startswith("/owner/model/"):
            return httpx.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        if name not in self.files:
            return httpx.Response(
                404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            )
        body = self.files[name]
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha256(body).hexdigest(),
            "Content-Length": str(len(body)),
        }
        start = int(request.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if start:  # some versions of the client continue a broken download
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            body = body[start:]
        if request.method == "GET" and name == "model.safetensors" and self.short_downloads:
            self.short_downloads -= 1
            body = body[:100]
        return httpx.Response(206 if start else 200, headers=headers, content=body)


@pytest.fixture
def server(monkeypatch, tmp_path):
    imitation = Hub()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    transport = httpx.MockTransport(imitation.answer)
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=transport))
    yield imitation
    huggingface_hub.set_client_factory(_http.default_client_factory)


def assert_is_the_served_model(encoder, server):
    images = random_images(2, 32)
    expected = server.model(normalised(images, (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)))
    assert_same_features(encoder(images), expected)
    assert (encoder.spec.source, encoder.spec.licence) == ("owner/model", "mit")


def test_a_cached_model_needs_no_request(server):
    load_encoder("owner/model")
    server.requests.clear()
    assert_is_the_served_model(load_encoder("hf-hub:owner/model"), server)
    assert server.requests == []


def test_no_network_on_first_use_names_the_remedy(server):
    server.reachable = False
    with pytest.raises(InputError, match="Connect to the network"):
        load_encoder("facebook/dinov2-small")
    assert any(
        loading.PINNED_REVISIONS["facebook/dinov2-small"] in path for path in server.requests
    )


@pytest.mark.parametrize("name", ["owner/other", "a/b/c", "owner/mo del"])
def test_unknown_names_are_refused(server, name):
    with pytest.raises(InputError, match=f"Unknown encoder {name}"):
        load_encoder(name)


def test_a_model_without_safetensors_is_refused(server):
    del server.files["model.safetensors"]
    with pytest.raises(InputError, match=r"exists, but offers no model\.safetensors"):
        load_encoder("owner/model")


def test_a_broken_download_is_never_kept(server):
    server.short_downloads = 1
    with pytest.raises(InputError, match="Could not download"):
        load_encoder("owner/model")
    assert_is_the_served_model(load_encoder("owner/model"), server)
    assert server.short_downloads == 0


@pytest.mark.parametrize(
    ("status", "told"),
    [(200, "your proxy"), *((status, f"HTTP {status}") for status in (403, 407, 429, 503))],
)
def test_a_bad_network_is_not_blamed_on_the_name(server, status, told):
    server.status = status
    with pytest.raises(InputError, match=told):
        load_encoder("owner/model")


def test_a_full_cache_is_not_blamed_on_the_network(server, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", full)
    with pytest.raises(TwinlensError, match=r"No space left.*HF_HOME"):
        load_encoder("owner/model")


@pytest.mark.parametrize("has_processor", [True, False])
def test_a_cache_that_transformers_filled_gains_the_processor(server, tmp_path, has_processor):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path / "vit")
    server.files = {path.name: path.read_bytes() for path in (tmp_path / "vit").iterdir()}
    for name in server.files:
        huggingface_hub.hf_hub_download("owner/model", name)
    if has_processor:
        server.files[loading.PROCESSOR] = b'{"image_mean": [0.1, 0.2, 0.3]}'
    for _ in range(2):
        server.requests.clear()
        assert load_encoder("owner/model").spec.mean[0] == (0.1 if has_processor else 0.5)
    assert server.requests == []


def test_a_quickgelu_name_keeps_its_activation_in_the_plain_names_repository(
    tmp_path, monkeypatch, capsys
):
    plain, quick = "vit_base_patch32_clip_224", "vit_base_patch32_clip_quickgelu_224"
    sizes = {"embed_dim": 16, "depth": 1, "num_heads": 2, "img_size": 32}
    model = scramble(timm.create_model(quick, num_classes=0, **sizes))
    look = {"tag": "openai", "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": plain, "model_args": sizes, "pretrained_cfg": look}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(loading, "hub_folder", lambda _: tmp_path)
    images = random_images(2, 32)
    assert_same_features(load_encoder(f"{quick}.openai")(images), model(images))
    assert capsys.readouterr().err == ""
    load_encoder(f"timm/{plain}.openai")
    assert f"--encoder {quick}.openai" in capsys.readouterr().err
