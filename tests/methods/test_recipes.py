"""The built-in recipes against the papers' numbers, and their way through TOML and flags."""

import codecs
import subprocess
import sys
import tomllib
from datetime import date

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from twinlens.cli import main
from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.errors import InputError
from twinlens.jobs.stages.pretraining import optimisation_in_use, resolved_recipe
from twinlens.methods.recipes.toml import RECIPES, load_recipe, to_table, to_toml, with_changes

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def resolved(recipe, **flags):
    return resolved_recipe(PretrainSettings("images", recipe=recipe, out="run", **flags))


def in_use(recipe, epochs=None, **flags):
    chosen = PretrainSettings("images", recipe=recipe, out="run", **flags)
    recipe = resolved_recipe(chosen)
    return optimisation_in_use(chosen, recipe, epochs or recipe.epochs)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("recipes") / "mine.toml"


@pytest.mark.parametrize(
    ("name", "optimiser", "batch", "epochs", "lr", "weight_decay"),
    [
        ("simsiam-imagenet", "sgd", 512, 100, 0.1, 1e-4),
        ("simsiam-cifar", "sgd", 512, 800, 0.06, 5e-4),
        ("byol-imagenet", "lars", 4096, 1000, 3.2, 1.5e-6),
        ("simclr-imagenet", "lars-simclr", 4096, 1000, 4.8, 1e-6),
        ("simclr-cifar", "lars-simclr", 512, 1000, 2.0, 1e-4),
        ("moco-v1-imagenet", "sgd", 256, 200, 0.03, 1e-4),
        ("moco-v1-cifar", "sgd", 512, 200, 0.06, 5e-4),
        ("moco-v2-imagenet", "sgd", 256, 200, 0.03, 1e-4),
        ("moco-v3-imagenet", "lars", 4096, 100, 9.6, 1e-6),
        ("moco-v3-imagenet-vit-b16", "adamw", 4096, 300, 2.4e-3, 0.1),
        ("instdisc-imagenet", "sgd", 256, 200, 0.03, 1e-4),
        ("instdisc-cifar", "sgd", 128, 200, 0.03, 5e-4),
        ("msn-imagenet", "adamw", 1024, 800, 1e-3, 0.04),
    ],
)
def test_published_optimisers(name, optimiser, batch, epochs, lr, weight_decay):
    recipe, used = RECIPES[name], in_use(name)
    assert (recipe.origin, recipe.batch_size, recipe.epochs) == ("published", batch, epochs)
    assert (used.optimiser, used.weight_decay) == (optimiser, weight_decay)
    assert used.lr == pytest.approx(lr)


@pytest.mark.parametrize(
    ("name", "ratio"), [("", 0.15), ("-vit-b16", 0.3), ("-vit-b4", 0.7), ("-vit-l7", 0.7)]
)
def test_msn_has_a_target_a_masked_anchor_and_ten_focal_ones(name, ratio):
    views = [(v.size, v.count, v.mask_ratio) for v in RECIPES[f"msn-imagenet{name}"].views]
    assert views == [(224, 1, 0), (224, 1, ratio), (96, 10, 0)]


def test_the_rate_follows_the_batch_where_the_paper_does_unless_it_is_given():
    assert in_use("simsiam-cifar", batch_size=64).lr == pytest.approx(0.0075)
    assert in_use("msn-imagenet", batch_size=64).lr == 1e-3
    assert in_use("simsiam-cifar", batch_size=64, lr=0.06).lr == 0.06


def test_a_short_run_shortens_the_warm_up_unless_it_is_given():
    assert in_use("byol-imagenet", epochs=100).warmup_epochs == 10
    assert in_use("byol-imagenet", epochs=5).warmup_epochs == 0.5
    assert in_use("byol-imagenet", epochs=5, set=["warmup_epochs=3"]).warmup_epochs == 3
    assert in_use("byol-imagenet", set=["epochs=5"]).warmup_epochs == 0.5
    assert in_use("byol-imagenet", set=["epochs=50"]).warmup_epochs == 10


@pytest.mark.parametrize(
    ("recipe", "encoder", "patch"),
    [
        ("msn-imagenet-vit-b16", "vit_base_patch8_224", 8),
        ("msn-imagenet-vit-b4", "vit_small_patch16_224", 4),
        ("msn-cifar", "vit_small_patch16_224", 4),
    ],
)
def test_another_encoder_keeps_only_a_patch_size_that_the_recipe_chose(recipe, encoder, patch):
    assert resolved(recipe, encoder=encoder).encoder.patch_size == patch


@pytest.mark.parametrize(
    ("line", "origin", "claims_result"),
    [
        ("", "published", True),
        ("knn_temperature = 0.5", "published", True),
        ("epochs = 5", "edited", False),
        ("method.stop_gradient = false", "edited", False),
        ("epochs = 5\norigin = 'ours'", "ours", False),
    ],
)
def test_an_edited_recipe_claims_no_published_result(file, line, origin, claims_result, capsys):
    file.write_text(f'based_on = "simsiam-cifar"\n{line}')
    assert main(["recipes", str(file)]) == 0
    printed = tomllib.loads(capsys.readouterr().out)
    assert (printed["origin"], "91.8" in printed["published_result"]) == (origin, claims_result)


@pytest.mark.parametrize("name", RECIPES)
def test_a_printed_recipe_has_every_setting_and_reads_back(name, file, capsys):
    assert main(["recipes", name]) == 0
    printed = capsys.readouterr().out
    assert tomllib.loads(printed) == {"format_version": 1, **to_table(RECIPES[name])}
    file.write_text(printed, encoding="ascii")
    assert load_recipe(file) == RECIPES[name]
    assert (RECIPES[name].origin == "ours") == RECIPES[name].source.startswith("Ours")


def test_listing_recipes_needs_no_torch():
    code = "import sys, twinlens.cli as c; c.main(['recipes']); sys.exit('torch' in sys.modules)"
    listed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert RECIPES.keys() <= set(listed.stdout.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_short_file_as_editors_save_it(file, encoding, newline):
    lines = ["# Zoë's", 'based_on = "simclr-cifar"', "epochs = 3e1", "[method]", "temperature = 1"]
    file.write_bytes(newline.join(lines).encode(encoding))
    recipe = load_recipe(file)
    assert (recipe.epochs, recipe.method.temperature, recipe.batch_size) == (30, 1.0, 512)


def test_a_file_may_change_the_method(file):
    file.write_text('based_on = "simclr-cifar"\n[method]\nname = "moco-v2"\nqueue_size = 8')
    method = load_recipe(file).method
    assert (method.name, method.queue_size, method.temperature) == ("moco-v2", 8, 0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch = 3", "Did you mean epochs"),
        ("lr = 0.1", "Did you mean optimisation.lr"),
        ("temperature = 0.2", "Did you mean method.temperature"),
        ("optimisation.epochs = 3", "Did you mean epochs"),
        ("method.flip = 0", "Did you mean views.0.flip"),
        ("views = [{lr = 1}, {}]", "Did you mean optimisation.lr"),
        ("optimisation.weight_decay = -1", "optimisation.weight_decay is -1"),
        ("optimization.lr = 1", "Did you mean optimisation"),
        ("method.temprature = 1", "method.temprature. Did you mean temperature"),
        ("method.name = 'dino'", "should be 'msn'"),
        ("epochs = 2.5", "epochs is 2.5. Input should be a valid integer"),
        ("encoder.name = ''", "encoder.name is empty"),
        ("epochs = true", "epochs is true"),
        ("optimisation.lr = nan", "optimisation.lr is NaN"),
        ("optimisation.schedule = 'cosin'", "'cosine'"),
        ("encoder.mean = [0.5]", r"encoder.mean is \[0.5\]"),
        ("method.temperature = 0", "a number above 0"),
        ("views = [{flip = 2}, {}]", "flip is 2"),
        ("views = [{}]", "exactly 2 views"),
        ("format_version = 2", "Upgrade"),
        ("epochs = 1,5", "line 2"),
        ("epochs = " + "[" * 5000, "not valid TOML"),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(file, line, message):
    file.write_text(f'based_on = "simclr-cifar"\n{line}')
    with pytest.raises(InputError, match=message) as refusal:
        load_recipe(file)
    assert file.name in str(refusal.value)


def test_a_misspelt_based_on_is_pointed_out(file):
    file.write_text('base_on = "simclr-cifar"')
    with pytest.raises(InputError, match="based_on is missing"):
        load_recipe(file)


@pytest.mark.parametrize("name", RECIPES)
def test_no_two_sections_share_a_key(name):
    table = to_table(RECIPES[name])
    keys = [*table, *table["encoder"], *table["method"], *table["optimisation"], *table["views"][0]]
    assert {key for key in keys if keys.count(key) > 1} == {"name"}  # the method's cannot be set


def test_set_reaches_every_kind_of_setting():
    changes = [
        "epochs=7",
        "temperature = 0.3",
        "optimisation.clip-norm=none",
        "optimisation.schedule=cosine",
        "encoder.mean=[0, 0, 0]",
        "views.flip=0",
        "views.2.count=3",
        "constant_lr_parts=[head, prototypes]",
    ]
    recipe = resolved("msn-imagenet", set=changes)
    assert recipe.optimisation.constant_lr_parts == ("head", "prototypes")
    assert (recipe.epochs, recipe.method.temperature, recipe.encoder.mean) == (7, 0.3, (0, 0, 0))
    assert (recipe.optimisation.clip_norm, recipe.optimisation.schedule) == (None, "cosine")
    assert [(view.flip, view.count) for view in recipe.views] == [(0, 1), (0, 1), (0, 3)]


@pytest.mark.parametrize(
    ("flags", "anchors"),
    [
        ({"masking": "none"}, [(224, 0)]),
        ({"masking": "random", "mask_ratio": 0.5}, [(224, 0.5)]),
        ({"masking": "focal"}, [(96, 0)]),
        ({"mask_ratio": 0.7}, [(224, 0.7), (96, 0)]),
        ({"size": 112}, [(112, 0.15), (48, 0)]),
    ],
)
def test_msns_anchors_follow_the_flags(flags, anchors):
    target, *rest = resolved("msn-imagenet", **flags).views
    assert target.mask_ratio == 0
    assert [(view.size, view.mask_ratio) for view in rest] == anchors


def test_the_ablations_flags():
    assert resolved("msn-cifar", me_max=False).method.me_max_weight == 0
    assert not resolved("simsiam-cifar", predictor=False).method.predictor
    assert not resolved("simsiam-cifar", stop_gradient=False).method.stop_gradient


@pytest.mark.parametrize(
    ("recipe", "flags", "message"),
    [
        ("simsiam-cifra", {}, "Did you mean simsiam-cifar"),
        ("absent.toml", {}, "Cannot read the recipe"),
        ("byol-cifar", {"set": ["weight_deacy=0"]}, "Did you mean weight_decay"),
        ("byol-cifar", {"set": ["views.2.flip=0"]}, "no setting views.2.flip"),
        ("byol-cifar", {"set": ["method.lr=1"]}, "Did you mean optimisation.lr"),
        ("byol-cifar", {"set": ["method.name=simclr"]}, "another --recipe"),
        ("byol-cifar", {"set": ["epochs"]}, "KEY=VALUE"),
        ("byol-cifar", {"set": ["lr=0,1"]}, "should be a valid number"),
        ("byol-cifar", {"stop_gradient": False}, "--no-stop-gradient"),
        ("byol-cifar", {"predictor": False}, "--no-predictor"),
        ("byol-cifar", {"masking": "focal"}, "--masking"),
        ("pmsn-cifar", {"me_max": False}, "--no-me-max"),
        ("byol-cifar", {"steps": 1, "epochs": 1}, "Give one"),
        ("byol-cifar", {"knn_train": "labels"}, "--knn-test"),
    ],
)
def test_wrong_flags_are_refused(recipe, flags, message):
    with pytest.raises(InputError, match=message):
        resolved(recipe, **flags)


@seeded
@given(
    st.sampled_from(list(RECIPES)),
    st.fixed_dictionaries(
        {},
        optional={
            "source": st.text(),
            "epochs": st.integers(1, 10**6),
            "optimisation.lr": st.floats(1e-300, 1e6),
            "optimisation.clip_norm": st.just("none") | st.floats(0, 10),
            "optimisation.drops": st.lists(st.floats(0, 1), max_size=3),
            "method.hidden_width": st.just("encoder") | st.integers(1, 9999),
            "views.0.grey_first": st.booleans(),
        },
    ),
)
def test_any_valid_recipe_survives_its_file(file, name, changes):
    recipe = with_changes(RECIPES[name], changes.items())
    assert recipe.epochs == changes.get("epochs", RECIPES[name].epochs)
    file.write_text(to_toml(recipe), encoding="ascii")
    assert load_recipe(file) == recipe


def reads_or_refuses(file):
    try:
        return load_recipe(file)
    except InputError as refusal:
        assert file.name in str(refusal)
        return None


_SCALARS = st.one_of(
    st.integers(), st.floats(), st.booleans(), st.text(max_size=5), st.just("none"), st.dates()
)
_VALUES = _SCALARS | st.lists(_SCALARS, max_size=4) | st.dictionaries(st.text(max_size=3), _SCALARS)


@settings(seeded, max_examples=300)
@given(st.sampled_from(list(RECIPES)), _VALUES, st.data())
def test_any_value_is_read_as_written_or_refused(file, name, value, data):
    table = to_table(RECIPES[name])
    pick = data.draw(st.sampled_from(["top", "encoder", "method", "optimisation", "views"]))

    def section(of):
        return {"top": of, "views": of["views"][0]}.get(pick) or of[pick]

    key = data.draw(st.sampled_from(list(section(table))))
    section(table)[key] = value
    file.write_text(tomli_w.dumps(table), encoding="utf-8")
    recipe = reads_or_refuses(file)
    if recipe is not None and value != {}:  # an empty table keeps the base's settings
        written = str(value) if isinstance(value, date) else value  # a name may look like a date
        assert section(to_table(recipe))[key] == written


@seeded
@given(st.integers(0, 6000), st.integers(0, 40), st.binary(max_size=8), st.booleans())
def test_a_damaged_file_gives_a_recipe_or_a_message(file, start, length, junk, utf16):
    content = to_toml(RECIPES["msn-cifar"]).encode()
    file.write_bytes(codecs.BOM_UTF16 * utf16 + content[:start] + junk + content[start + length :])
    recipe = reads_or_refuses(file)
    assert recipe is None or recipe.method.name == "msn"
