"""What goes into a command, and what is read from its output."""

import json
import math
import tomllib
import tracemalloc
from pathlib import Path

import optuna
import pytest
import yaml

from evohpo import InputError
from evohpo.cli.problems.command.arguments import check_conditional_arguments, fill_arguments
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.metrics import MetricReader, OutputParser, compile_metric_name
from evohpo.cli.problems.command.placeholders import parse_template
from evohpo.cli.problems.command.space import read_space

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
def test_arguments_are_filled_in(template, expected):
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
def test_a_config_file_reads_back_the_same_values(name, template, parse, text):
    Path(name).write_text(template)
    filled = ConfigTemplate(Path(name)).fill(VALUES | {"text": text})
    assert parse(filled) == {"a": text, "b": text, "c": {"d": [1e-5, True]}}


def test_a_conditional_value_after_a_plain_key_is_refused():
    with pytest.raises(InputError, match="inactive"):
        check_conditional_arguments(list(map(parse_template, ["--opts", "KEY", "{m}"])), {"m"})


def parse_output(text, chunk_size, name="loss"):
    reader = MetricReader(compile_metric_name(name), 1)
    parser, data = OutputParser([reader]), text.encode()
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    steps = [step for chunk in chunks for step in parser.feed(chunk)]
    return [*steps, *parser.finish()], reader


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("text", "steps", "last"),
    [
        ("loss=3.1e-1\r\nloss: -2\nloss = .5", [0.31, -2, 0.5], 0.5),
        ('{"val_loss": 9, "loss": 1, "loss_2": 8}\n{\'loss\': tensor(2.)}\n', [1, 2], 2),
        ("val/loss=1 val-loss=1 val.loss=1 --loss=1 loss: info loss=0,31 loss=1,234\n", [], None),
        ("\x1b[1mloss\x1b[0m: \x1b[32m4\x1b[0m\n", [4], 4),
        ("1/2 - loss: 9\b\b\b\r2/2 - loss: 8\b\b\r2/2 - loss: 7 - val_loss: 1\n", [7], 7),
        ("\r50%| [1it/s, loss=9]\r100%| [1it/s, loss=8]\n", [8], 8),
        ("\r50%| [1it/s, loss=9]saved\n\n\r [1it/s, loss=8]\x1b[A\n\r   \r", [], 8),
        ("loss=1\nloss=inf\n", [1, math.inf], math.inf),
    ],
)
def test_one_grammar_reads_the_metric(text, steps, last, chunk_size):
    found_steps, reader = parse_output(text, chunk_size)
    assert (found_steps, reader.last) == (steps, last)


def test_the_best_value_is_that_of_a_finished_line():
    assert parse_output("\rloss=0.1\rloss=0.5\nloss=0.3\nloss=nan\nloss=0.4\n", 5)[1].best == 0.3


def test_an_endless_line_takes_bounded_memory():
    parser = OutputParser([MetricReader(compile_metric_name("loss"), 1)])
    tracemalloc.start()
    steps = [
        step for chunk in [b"loss=1.25 ", *[b"x" * 60_000] * 100] for step in parser.feed(chunk)
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ([*steps, *parser.finish()], peak < 1e6) == ([1.25], True)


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
        ("a = [1, 1]", "equals an earlier"),
        ("a = { choices = [1], when = { b = 1 } }", "no parameter"),
        ("b = ['x']\na = { choices = [1], when = { b = 'y' } }", "cannot take"),
        ("a = { choices = [1], when = { a = 1 } }", "cycle"),
    ],
)
def test_a_bad_space_is_refused(text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_space(Path("s.toml"))
