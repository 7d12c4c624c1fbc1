"""The real Hub client, talking to an imitation of the Hub inside this process."""

import errno
import hashlib
import json

import huggingface_hub
import pytest
import timm
import torch
import transformers
from huggingface_hub import constants
from huggingface_hub.utils import _http
from random_weights import assert_same_features, normalised, random_images, scramble
from safetensors.torch import save, save_file

from twinlens.encoders import hub, loading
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
        self.status = self.gated = None

    def answer(self, request):
        self.requests.append(request.url.path)
        if not self.reachable:
            raise httpx.ConnectError("no route")
        if self.status:
            return httpx.Response(self.status, content=b"<html>")
        name = request.url.path.rpartition("/")[2]
        if not request.url.path.startswith("/owner/model/"):
            return httpx.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        if self.gated and name != "README.md":
            return httpx.Response(self.gated, headers={"X-Error-Code": "GatedRepo"})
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
    assert any(hub.PINNED_REVISIONS["facebook/dinov2-small"] in path for path in server.requests)


@pytest.mark.parametrize("name", ["owner/other", "a/b/c", "owner/mo del", "owner/a--b"])
def test_unknown_names_are_refused(server, name):
    with pytest.raises(InputError, match=f"no run, file or folder {name}|{name} does not exist"):
        load_encoder(name)


def test_a_model_without_safetensors_is_refused(server):
    del server.files["model.safetensors"]
    with pytest.raises(InputError, match=r"exists, but offers no model\.safetensors"):
        load_encoder("owner/model")


@pytest.mark.parametrize("status", [401, 403])  # without a login, and with one
def test_a_gated_model_names_its_terms(server, status):
    server.gated, server.files["README.md"] = status, b"license: other\nlicense_name: own-terms"
    with pytest.raises(InputError, match=r"gated.*\(own-terms\).* https://.*/owner/model\. "):
        load_encoder("owner/model")


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bert"},
        {"model_type": "dinov3_vit", "key_bias": True},
        {"model_type": "siglip", "vision_config": {"num_attention_heads": 7}},
        {"model_type": "clip", "vision_config": None},
        {"model_type": "clip", "vision_config": {"layer_norm_eps": []}},
        {"architecture": "resnet_of_tomorrow"},
        {"architecture": "test_resnet", "model_args": {"in_chans": 13}},
        {"architecture": "test_vit", "model_args": {"mystery": 1}},
        {},
    ],
)
def test_a_model_that_cannot_be_used_is_refused_before_its_weights_are_fetched(server, config):
    server.files["config.json"] = json.dumps(config).encode()
    with pytest.raises(InputError):
        load_encoder("owner/model")
    assert not any("safetensors" in path for path in server.requests)


@pytest.mark.parametrize("whole", ["model.safetensors", "pytorch_model.bin"])
def test_shards_are_fetched_except_those_of_a_text_tower(server, whole, tmp_path):
    weights, places = server.model.state_dict(), {"text_model.weight": "words"}
    for name, keys in (("first", [*weights][::2]), ("second", [*weights][1::2])):
        write = torch.save if whole.endswith("bin") else save_file
        write({key: weights[key] for key in keys}, tmp_path / name)
        server.files[name] = (tmp_path / name).read_bytes()
        places |= dict.fromkeys(keys, name)
    del server.files["model.safetensors"]
    server.files[f"{whole}.index.json"] = json.dumps({"weight_map": places}).encode()
    second = server.files.pop("second")
    with pytest.raises(InputError, match="lacks the shard second"):
        load_encoder("owner/model")
    server.files["second"] = second
    load_encoder("owner/model")
    assert not any(path.endswith("words") for path in server.requests)
    server.reachable = False
    assert_is_the_served_model(load_encoder("owner/model"), server)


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
        server.files[hub.PROCESSORS[0]] = b'{"image_mean": [0.1, 0.2, 0.3]}'
    for _ in range(2):
        server.requests.clear()
        assert load_encoder("owner/model").spec.mean[0] == (0.1 if has_processor else 0.5)
    assert server.requests == []


def test_weights_that_were_trained_with_quickgelu_run_with_it_under_any_name(tmp_path, monkeypatch):
    plain, quick = "vit_base_patch32_clip_224", "vit_base_patch32_clip_quickgelu_224"
    sizes = {"embed_dim": 16, "depth": 1, "num_heads": 2, "img_size": 32}
    model = scramble(timm.create_model(quick, num_classes=0, **sizes))
    look = {"tag": "openai", "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": plain, "model_args": sizes, "pretrained_cfg": look}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(loading, "hub_folder", lambda *_: tmp_path)
    images = random_images(2, 32)
    for name in (f"{quick}.openai", f"{plain}.openai", f"timm/{plain}.openai"):
        assert_same_features(load_encoder(name)(images), model(images))
