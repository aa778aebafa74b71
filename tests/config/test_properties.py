"""Rules that hold for any configuration, and parsers that take any text."""

import random
from contextlib import suppress

import pytest
import tomli_w

from milk_config import ConfigError, confresolve, parse_overrides
from milk_config.references import escape
from milk_pipes import export, init
from support import write_confdir

PIECES = [*"{}<>.:=\"'\\#$;[], \n\té0", "{{", "}}", "_a", "name", "index", "<<", ">>", "1e9", "fps", "{_a}"]


def noise(dice):
    return "".join(dice.choices(PIECES, k=dice.randrange(8)))


def scalar(dice):
    return dice.choice(
        [dice.randrange(99), dice.random(), True, escape(noise(dice)), "{_a}", "x<_b>", "{_n:03d}"]
    )


def parameters(dice):
    keys = dice.sample(["gain", "loop", "loop.gain", "option.a.b", "in_name"], dice.randrange(5))
    return {key: scalar(dice) for key in keys}


def configuration(dice):
    units = {
        name: {"fps": parameters(dice), **dice.choice([{}, {"extends": "t"}, {"count": 2, "_i": "{index}"}])}
        for name in dice.sample("abcde", dice.randrange(1, 5))
    }
    return {
        "long_name": "demo",
        "name": "demo",
        "loop_number": 7,
        "_a": escape(noise(dice)),
        "_b": "{_n}",
        "_n": 3,
        "defaults": {"exec": "x", "fps": parameters(dice)},
        "templates": {"t": {"fps": parameters(dice), "autostart": False}},
        "compute_units": units,
        "systemlinkage": {"sim": {"in{_n}": "{name}_out"}},
    }


def shuffled(tree, dice):
    if not isinstance(tree, dict):
        return tree
    return {key: shuffled(tree[key], dice) for key in dice.sample(list(tree), len(tree))}


def written(folder, text):
    return write_confdir(folder, "", {"conf.toml": text})


@pytest.mark.parametrize("seed", range(25))
def test_printing_exporting_and_reordering_keep_the_values(tmp_path, seed):
    dice = random.Random(seed)
    tree = configuration(dice)
    source = written(tmp_path / "a", tomli_w.dumps(tree))
    config = confresolve(source)
    assert confresolve(written(tmp_path / "b", config.to_toml())).values() == config.values()
    assert (
        confresolve(written(tmp_path / "c", tomli_w.dumps(shuffled(tree, dice)))).values() == config.values()
    )
    rootdir = init(source, overrides={"_a": escape(noise(dice))})
    assert confresolve(export(rootdir, tmp_path / "d")).values() == confresolve(rootdir).values()


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_a_result_or_a_config_error(confdir, seed):
    dice, folder, results = random.Random(seed), confdir('_a = "x"\ncompute_units.u.exec = "x"'), 0
    for _ in range(300):
        text = noise(dice)
        for overrides in (
            {"_v": text},
            {"compute_units.u.fps.v": text},
            {"plans.p.steps": [text]},
            {text: 1},
        ):
            with suppress(ConfigError):
                results += bool(confresolve(folder, overrides))
        with suppress(ConfigError):
            confresolve(folder, parse_overrides(folder, [f"_{noise(dice)}={text}"]))
    assert 0 < results < 1200
