"""Keras models and roundel.keras.Callback, on $KERAS_BACKEND or else on torch."""

import os
from functools import partial

import numpy as np
import pytest
import roundel
from federation import refused
from safetensors.numpy import load_file

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:keras")
keras = None


@pytest.fixture(scope="module", autouse=True)
def import_keras(tmp_path_factory):
    """Not at the top, where every test worker would spend seconds on it."""
    global keras
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ["KERAS_HOME"] = str(tmp_path_factory.mktemp("keras"))
    import keras


def regression(seed, optimizer=None, normalize=False, **options):
    start = partial(keras.initializers.GlorotUniform, seed=seed)
    layers = [keras.Input((3,)), keras.layers.Dense(4, "tanh", kernel_initializer=start())]
    layers += [keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)] * normalize
    model = keras.Sequential([*layers, keras.layers.Dense(1, kernel_initializer=start())])
    model.compile(optimizer or keras.optimizers.SGD(0.05), "mse", metrics=["mae"], **options)
    return model


def data(seed, count):
    inputs = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return inputs, inputs.sum(1, keepdims=True)


def values(variables):
    return [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]


def assert_equal(first, second, tolerance=0):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def test_names_roles_and_seeds(fed):
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.gate = keras.layers.Dense(2, dtype="bfloat16")
            self.parts = [keras.layers.Dense(2, use_bias=False) for _ in range(2)]
            self.scale = self.add_weight((), "ones")

        def call(self, inputs):
            return self.parts[0](inputs) + self.parts[1](self.gate(inputs)) * self.scale

    def network():
        inputs = keras.Input((2,))
        twice = keras.layers.Dense(2, trainable=False)
        hidden = keras.layers.BatchNormalization()(Block()(twice(twice(inputs))))
        hidden = keras.layers.Dropout(0.5)(keras.layers.Dense(2)(hidden))
        return keras.Model(inputs, keras.layers.Dense(1, name="head")(hidden))

    def site(value, model, join):
        seed = model.layers[-2].seed_generator.state
        seed.assign([value, value])
        with join(model, local=["head.*"]) as site:
            for rnd in site.rounds():
                for weight in [*model.trainable_weights, model.layers[3].moving_mean]:
                    weight.assign(np.full(weight.shape, value, np.float32))
                rnd.submit(examples=1)
        assert values([seed])[0].tolist() == [value, value]
        assert values(model.layers[-1].weights)[1] == value
        return [weight.astype(np.float32) for weight in values(model.weights[:-2])]

    a, b = network(), network()  # So Keras numbers their layers differently.
    frozen = values(a.layers[1].weights)
    results = fed.play({"a": partial(site, 1, a), "b": partial(site, 3, b)}, quorum=2)
    assert_equal(results["a"], results["b"])
    assert_equal(values(b.layers[1].weights), frozen)
    saved = load_file(fed.dir / "model.safetensors")
    assert {name for name, value in saved.items() if (value == 2).all()} == {
        *("block.variable", "block.gate.kernel", "block.gate.bias"),
        *("block.dense.kernel", "block.dense_1.kernel", "dense_1.kernel", "dense_1.bias"),
        *(f"batch_normalization.{name}" for name in ("gamma", "beta", "moving_mean")),
    }
    assert len(saved) == 13 and saved["block.gate.kernel"].dtype.name == "bfloat16"


def test_names_inside_wrapped_layers_do_not_depend_on_numbering(fed):
    def site(model, join):
        with join(model) as site:
            for rnd in site.rounds():
                rnd.submit(examples=1)
        return values(model.weights)

    def network():
        layers = keras.layers
        inner = keras.Sequential([layers.TimeDistributed(layers.Dense(2)), layers.Conv1D(2, 1)])
        hidden = layers.Bidirectional(layers.GRU(2, return_sequences=True))(
            inner(inputs := keras.Input((3, 2)))
        )
        return keras.Model(inputs, layers.MultiHeadAttention(1, 2)(hidden, hidden))

    results = fed.play({name: partial(site, network()) for name in "ab"}, quorum=2)
    assert_equal(results["a"], results["b"])
    saved = load_file(fed.dir / "model.safetensors")
    assert len(saved) == len(results["a"]) and "bidirectional.forward_layer.cell.kernel" in saved


def test_wrong_use(fed):
    with refused("is not built", "keras.Input"):
        roundel.join(keras.Sequential([keras.layers.Dense(1)]))
    with refused("no argument syncFrequency", "`sync` section"):
        roundel.keras.Callback(syncFrequency=128)
    with refused("needs a Keras model"):
        roundel.join({"w": np.zeros(1)}, optimizer=keras.optimizers.SGD())
    fed.job(rounds=1, sync={"every": 1, "average": "gradients"})
    fed.invite("a")
    for optimizer, part in [
        (keras.optimizers.Lion(), "Lion"),
        (keras.optimizers.SGD(use_ema=True), "use_ema"),
    ]:
        with refused(part, "average weights"):
            fed.join("a", regression(0), optimizer=optimizer)


@pytest.mark.parametrize("state", ["reset", "keep", "average"])
def test_the_optimizers_state(fed, state):
    def site(seed, model, join):
        seen = []
        with join(model, optimizer=model.optimizer) as site:
            for rnd in site.rounds():
                seen.append(values(model.optimizer.variables))
                model.fit(*data(seed, 8), batch_size=4, verbose=0)
                seen.append(values(model.optimizer.variables))
                rnd.submit(examples=1)
        return seen

    sites = {
        name: partial(site, seed, regression(seed, keras.optimizers.Adagrad(0.5)))
        for seed, name in enumerate("ab")
    }
    results = fed.play(sites, rounds=2, quorum=2, optimizer_state=state)
    (_, a, got, _), (_, b, _, _) = results["a"], results["b"]
    expected = {
        "reset": [0, 0.5, 0.1, 0.1, 0.1, 0.1],
        "keep": a,
        "average": [(one + other) / 2 for one, other in zip(a, b, strict=True)],
    }
    assert_equal(got, expected[state], 1e-6)


def fit(model, callback, seed, count, epochs, **options):
    options = {"batch_size": 8, "verbose": 0} | options
    history = model.fit(*data(seed, count), epochs=epochs, callbacks=[callback()], **options)
    return history.history, values(model.weights)


def test_fit_goes_by_epochs_and_stops_with_the_run(fed, both_modes):
    held_out = data(9, 30)
    models = [regression(seed, normalize=True) for seed in (0, 1)]
    sites = {
        "a": partial(fit, models[0], seed=0, count=60, epochs=99, validation_data=held_out),
        "b": partial(fit, models[1], seed=1, count=20, epochs=2),
    }
    results = fed.play(sites, tool=roundel.keras.Callback, rounds=3)
    (a, weights), (b, same) = results["a"], results["b"]
    assert_equal(weights, same)
    assert (len(a["loss"]), len(b["loss"])) == (3, 2)
    rounds = fed.rounds()
    assert [r["included"] for r in rounds] == [["a", "b"], ["a", "b"], ["a"]]
    means = {name: (60 * a[name][0] + 20 * b[name][0]) / 80 for name in ("loss", "mae")}
    assert rounds[0]["metrics"] == pytest.approx(means)
    final = models[1].evaluate(*held_out, verbose=0, return_dict=True)
    assert rounds[-1]["evaluation"] == pytest.approx(final, rel=1e-5)


def test_syncs_within_an_epoch_leave_fit_as_it_would_be_alone(swarm):
    """Batches of 8 make 11 steps an epoch, which run two at a time, and a sync every 4 or so."""
    models = [regression(0, keras.optimizers.Adam(0.05), steps_per_execution=2) for _ in "ab"]
    run = partial(fit, seed=0, count=110, epochs=2, validation_split=0.2, shuffle=False)
    sites = {"a": partial(run, models[0])}
    history, weights = swarm.play(sites, tool=roundel.keras.Callback, rounds=99, sync={"every": 4})[
        "a"
    ]
    alone, expected = run(models[1], keras.callbacks.Callback)
    assert_equal(weights, expected)
    assert history == alone
    losses = [r["evaluation"]["loss"] for r in swarm.rounds()]
    assert len(losses) == 6 and losses[-1] == pytest.approx(alone["val_loss"][-1])


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_rounds_of_gradients_equal_central_steps(fed, kind):
    def model():
        rate = keras.optimizers.schedules.ExponentialDecay(0.05, 1, 0.8)
        options = {"momentum": 0.9, "nesterov": True} if kind == "SGD" else {}
        optimizer = getattr(keras.optimizers, kind)(rate, weight_decay=0.1, **options)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return regression(0, optimizer)

    a, central = model(), model()
    sites = {
        "a": partial(fit, a, seed=0, count=5, epochs=9),
        "b": partial(fit, model(), seed=1, count=8, epochs=9),
    }
    sync = {"every": 1, "average": "gradients"}
    results = fed.play(sites, tool=roundel.keras.Callback, rounds=5, quorum=2, sync=sync)
    both = [np.concatenate(parts) for parts in zip(data(0, 5), data(1, 8), strict=True)]
    central.fit(*both, epochs=5, verbose=0)
    assert_equal(results["b"][1], values(central.weights), 1e-5)
    a.fit(*both, verbose=0)
    assert len(a.optimizer.variables) == len(central.optimizer.variables)
    assert not np.array_equal(values(a.weights)[0], results["a"][1][0]), "it steps again afterwards"


def test_an_exception_in_fit_is_reported_and_propagates(fed):
    class Failing(keras.Sequential):
        def train_step(self, *_):
            raise ZeroDivisionError

    def failing(callback):
        model = Failing(regression(1).layers)
        model.build((None, 3))
        model.compile("sgd", "mse", run_eagerly=True)
        with pytest.raises(ZeroDivisionError):
            fit(model, callback, 1, 8, 1)

    sites = {"a": partial(fit, regression(0), seed=0, count=8, epochs=1), "b": failing}
    fed.play(sites, tool=roundel.keras.Callback, quorum=1)
    assert "ZeroDivisionError" in fed.rounds()[0]["excluded"]["b"]


def test_the_tracker_keeps_steps_and_epochs_alone_and_as_a_site(fed):
    model, tracker = regression(0), roundel.keras.Tracker("fit", dir="alone", record=False)
    options = {"batch_size": 8, "verbose": 0, "validation_data": data(1, 4)}
    first = model.fit(*data(0, 20), epochs=2, callbacks=[tracker], **options).history
    again = model.fit(*data(0, 20), epochs=3, initial_epoch=2, callbacks=[tracker], **options)
    results = roundel.read("alone")
    assert results.state == "finished"
    assert list(results.metrics("loss")["step"]) == list(range(1, 10))
    assert list(results.metrics("epoch/mae")["step"]) == [1, 2, 3]
    expected = first["val_loss"] + again.history["val_loss"]
    assert list(results.metrics("epoch/val_loss")["value"]) == expected
    assert results.last["epoch/learning_rate"] == pytest.approx(0.05)

    def site(callback):
        site = callback()
        regression(0).fit(*data(0, 20), callbacks=[site, roundel.keras.Tracker(site)], **options)

    fed.play({"a": site}, tool=roundel.keras.Callback)
    assert list(roundel.read("run").metrics("mae", "a")["step"]) == [1, 1, 2, 3]  # First by round.
