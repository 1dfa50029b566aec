"""A command's inputs: its arguments, its config file and its space."""

import json
import shlex
import tomllib
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from evohpo import InputError
from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.problems.command.arguments import (
    check_conditional_arguments,
    fill_arguments,
    parse_template,
)
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.space import read_space
from evohpo.objectives.settings_file import read_document

VALUES = {"lr": 1e-5, "bias": -3e-5, "big": 1e22, "n": 3, "on": True, "off": False}
VALUES |= {"model.name": 'a "b" $(c)', "sizes": [64, 1e-7]}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("--lr {lr} --bias={bias} {big}", ["--lr", "0.00001", "--bias=-0.00003", f"{10**22}.0"]),
        ("model.name={model.name}", ['model.name=a "b" $(c)']),
        ("{on:flag} -v {off:flag} {on}", ["--on", "-v", "True"]),
        ("--sizes {sizes} s={sizes}", ["--sizes", "64", "0.0000001", "s=[64,0.0000001]"]),
        ('{{n}} {{{n}}} {"a":{"b":{n}}} ${n}', ["{n}", "{3}", '{"a":{"b":3}}', "${n}"]),
        ("-v --momentum {inactive} data", ["-v", "data"]),
        ("-v --momentum={inactive} -n {n}", ["-v", "-n", "3"]),
        ("-v {inactive:flag} a={inactive} n={n}", ["-v", "n=3"]),
        ("--set a={inactive} --set n={n}", ["--set", "n=3"]),
        ("--options a={inactive} n={n}", ["--options", "n=3"]),
        ("--betas {inactive} {inactive} -v", ["-v"]),
        ("--sizes {inactive} {n}", ["--sizes", "3"]),
        ("--momentum {inactive} n={n}", ["n=3"]),
    ],
)
def test_argument_placeholders_are_substituted(template, expected):
    assert fill_arguments(list(map(parse_template, template.split())), VALUES) == expected


@pytest.mark.parametrize("text", ["no", "1.0", "a: b # c", 'it\'s "x" \\', "é"])
@pytest.mark.parametrize(
    ("name", "template", "parse"),
    [
        ("c.json", '{"a": {text}, "b": "{text}", "c": {"d": [{lr}, {on}]}}', json.loads),
        ("c.toml", 'a = {text}\nb = "{text}"\nc.d = [{lr}, {on}]\ne = {inactive}', tomllib.loads),
        ("c.yaml", "a: {text}\nb: '{text}'\nc:\n  d: [{lr}, {on}]\ne: {inactive}", yaml.safe_load),
    ],
)
def test_config_template_values_round_trip(name, template, parse, text):
    Path(name).write_text(template)
    filled = ConfigTemplate(Path(name)).fill(VALUES | {"text": text})
    assert parse(filled) == {"a": text, "b": text, "c": {"d": [1e-5, True]}}


def test_a_conditional_value_after_a_plain_key_is_rejected():
    with pytest.raises(InputError, match="inactive"):
        check_conditional_arguments(list(map(parse_template, ["--opts", "KEY", "{m}"])), {"m"})


def test_a_space_has_types_dotted_names_and_conditions():
    Path("s.toml").write_text(
        """
        nesterov = { choices = [true], when = { model.optimizer = ["sgd"], depth = 2 } }
        depth = { low = 1, high = 2 }
        rate = { low = 1, high = 2.0 }
        model.optimizer = ["sgd", "adam"]
        """
    )
    space = read_space(Path("s.toml"))
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    draws = [space.suggest_params(study.ask()) for _ in range(30)]
    assert {(type(p["depth"]), type(p["rate"])) for p in draws} == {(int, float)}
    is_active = [(p["model.optimizer"], p["depth"]) == ("sgd", 2) for p in draws]
    assert any(is_active)
    assert is_active == ["nesterov" in params for params in draws]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no parameter"),
        ("a = { low = 1 }", "give low and high"),
        ("a = { low = '1e-3', high = 1 }", "without quotes"),
        ("a = { low = 0.0, high = 1.0, log = true }", "low"),
        ("a = { low = 0, high = 1, lg = true }", "'lg' is not one of"),
        ("a = { low = 0, high = 1 }", "a fraction, or an integer"),
        ("a = " + "[" * 900 + "]" * 900, "nested over the limit"),
        ("a." * 5000 + "b = 1", "nested over the limit"),
        ("a = [1, 1]", "equals an earlier"),
        ("a = { choices = [1], when = { b = 1 } }", "no parameter"),
        ("b = ['x']\na = { choices = [1], when = { b = 'y' } }", "cannot take"),
        ("a = { choices = [1], when = { a = 1 } }", "cycle"),
    ],
    ids=range(12),
)
def test_invalid_space_is_rejected(text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_space(Path("s.toml"))


def test_sweep_file_is_parsed_as_search_space():
    Path("sweep.yaml").write_text(
        """
        program: train.py
        parameters:
          lr: {distribution: log_uniform_values, min: 1e-5, max: 0.1}
          dropout: {distribution: uniform, min: 0, max: 1}
          depth: {min: 1, max: 4}
          width: {distribution: q_uniform, q: 8, min: 16, max: 64}
          optimizer:
            parameters:
              name: {values: [sgd, adam]}
        """
    )
    assert read_space(Path("sweep.yaml")).distributions == {
        "lr": FloatDistribution(1e-5, 0.1, log=True),
        "dropout": FloatDistribution(0, 1),
        "depth": IntDistribution(1, 4),
        "width": IntDistribution(16, 64, step=8),
        "optimizer.name": CategoricalDistribution(["sgd", "adam"]),
    }


@pytest.mark.parametrize(
    "alias", ["[{0}, {0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}, {0}]}}"]
)
def test_nested_yaml_aliases_are_rejected(alias):
    lines = [f"a{n + 1}: &a{n + 1} {alias.format(f'*a{n}')}" for n in range(14)]
    Path("bomb.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
    with pytest.raises(InputError, match="expands to over the limit"):
        read_document(Path("bomb.yaml"))


@pytest.mark.parametrize("name", ["deep.json", "deep.yaml"])
@pytest.mark.parametrize("depth", [200, 5000])
def test_deep_nesting_is_rejected(name, depth):
    Path(name).write_text('{"a": ' * depth + "1" + "}" * depth)
    with pytest.raises(InputError, match="nested over the limit"):
        read_document(Path(name))


@pytest.mark.parametrize(
    "template",
    [
        "--api-key {} --lr 1",
        "--password={}",
        "'--db-password={} {}'",
        "env HF_TOKEN={} AWS_SECRET_ACCESS_KEY={} python",
        "--db postgresql://user:{}@host/db",
        "wandb.api_key={}",
        "bash -c 'HF_TOKEN={} python train.py --auth-token {} --lr 1'",
        "-H 'Authorization: Bearer {}'",
    ],
)
def test_secret_arguments_are_masked(template):
    masked = mask_arguments(shlex.split(template.replace("{}", "s3cr3t")))
    assert masked == shlex.split(template.replace("{} {}", "***").replace("{}", "***"))


def test_token_related_arguments_are_not_masked():
    text = "--max-tokens 5 --tokenizer bpe --pad_token x --use-auth-token --lr 1 --token {t}"
    text += " --passes=2"
    assert mask_arguments(text.split()) == text.split()
