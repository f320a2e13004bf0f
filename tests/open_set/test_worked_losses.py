"""Each method's whole loss, gradient and memory, against its published formulas in NumPy.

The formulas read `live` weights where gradient flows, and `fixed` ones where it does not.
"""

import functools
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, logsumexp, softmax

from oko_jax import open_set
from oko_jax.data import Examples
from oko_jax.open_set.detection import otsu
from oko_jax.training import Batch, Config, Job, Pause, Trainer, choose_method
from oko_jax.training.method import Unlabelled

K, B, WIDTH, STEPS, SHARE = 3, 24, 4, 1000, 0.3
CONFIG = Config(model="linear", steps=STEPS, epochs=100, batch_size=B)
RNG = np.random.default_rng(0)
X, Y, POOL = RNG.normal(size=(B, WIDTH)), RNG.integers(K, size=B), RNG.normal(size=(300, WIDTH))
HELD = Examples(RNG.normal(size=(200, WIDTH)), RNG.integers(K, size=200))
JOB = Job(X, Y, unlabelled=POOL, validation=HELD)
ROWS, COUNTS = RNG.permutation(len(POOL))[: 2 * B], np.array([50, 20, 30])
U, U_KEPT = POOL[ROWS[:B]], POOL[ROWS[B:]]
SHIFTS = {view: RNG.normal(0, 0.2, (3, 2 * B, WIDTH)) for view in ("labelled", "weak", "strong")}
ORDER, COINS, PLACES = RNG.permutation(3 * B), RNG.random(B), RNG.integers(256, size=B)
SETS, KEY = RNG.integers(B, size=(10, 3)), np.zeros(2, np.uint32)
MEMORY = {
    "kept": RNG.random(len(POOL)) < 0.8,
    "gamma": np.where(np.arange(30) % 4, RNG.uniform(0.4, 1, 30), np.nan),
    "delta": np.where(np.arange(30) % 3, RNG.uniform(0.5, 1, 30), np.nan),
    "votes": 3 * np.log(RNG.dirichlet(np.ones(K), len(POOL))),
    "shares": np.array([0.6, 0.3, 0.1]),
    "recent": RNG.dirichlet([4, 2, 1], 128),
    "targets": RNG.random(len(POOL)),
    "queue": RNG.normal(size=(256, WIDTH)),
    "scores": RNG.uniform(0.85, 1, 256),
    "threshold": np.float32(0.76),
    "counts": np.array([100, 85]),
    "period": np.array(3),
}


def view(kind, inputs, number=0):
    """The known stand-in for a step's `number`th random view of that kind."""
    return inputs + SHIFTS[kind][number, : len(inputs)]


@pytest.fixture
def known_draws(monkeypatch):
    def make_views(batch, *parts):
        kinds = [kind for kind, _ in parts]
        return [view(kind, x, kinds[:n].count(kind)) for n, (kind, x) in enumerate(parts)]

    for name, module in list(sys.modules.items()):
        if name.startswith("oko_jax.open_set.") and hasattr(module, "make_views"):
            monkeypatch.setattr(module, "make_views", make_views)
    # The share of a blend shows which distribution it was drawn from.
    monkeypatch.setattr(jax.random, "beta", lambda key, a, b: SHARE * (a + b))
    monkeypatch.setattr(jax.random, "permutation", lambda key, size: ORDER)
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape, **limits: COINS)
    monkeypatch.setattr(jax.random, "randint", lambda key, shape, low, high: PLACES % high)


def heads(weights, x):
    """Logits z, detector logits o, further outputs h, and probabilities p, q, plain and scaled."""

    def dense(name, x):
        return x @ weights[name]["kernel"] + weights[name].get("bias", 0)

    if "bias" not in weights["classes"]:
        x = x / np.linalg.norm(x, axis=1, keepdims=True)
    out = SimpleNamespace(z=dense("classes", x))
    out.p = softmax(out.z, axis=1)
    out.ps = softmax(out.z / np.clip(weights.get("temperature", 1), 0.2, 5), axis=1)
    if "Dense_0" in weights:
        x = dense("Dense_0", np.maximum(dense("Dense_1", x), 0))
    if "detector" in weights:
        o = dense("detector", x)[:, :K] - dense("detector", x)[:, K:]
        out.q, out.qs = expit(o), expit(o / np.clip(weights.get("detector_temperature", 1), 0.2, 5))
    if "extra" in weights:
        out.h = dense("extra", x)
    return out


def ce(z, targets):
    targets = np.eye(z.shape[1])[targets] if np.ndim(targets) < 2 else targets
    return -(targets * log_softmax(z, axis=1)).sum(axis=1)


def kl(p, z):
    return ce(z, p) + (p * np.log(p)).sum(axis=1)


def ova(q, t):
    return -(t * np.log(q + 1e-8)).sum(axis=1) + (-(1 - t) * np.log(1 - q + 1e-8)).max(axis=1)


def socr(first, second):
    return 2 * ((first.q - second.q) ** 2).sum(axis=1).mean()


def mean_over(values, mask):
    return values[mask].mean() if mask.any() else 0


def look_up(table, confidences):
    tops = np.round(np.arange(1, 31) / 30, 2)
    entries = np.array([table[np.argmax(c <= tops)] for c in confidences])
    return np.where(np.isnan(entries), confidences, entries)[:, None]


# Each formula returns the loss, its mask of pseudo-labelled rows, and the changed memory.
def supervised(live, fixed, step, memory):
    return ce(live(X).z, Y).mean(), None, {}


def fixmatch(live, fixed, step, memory):
    p = fixed(view("weak", U)).p
    mask, ramp = p.max(axis=1) > 0.95, np.exp(-5 * (1 - min(step / 400, 1)) ** 2)
    fix = mean_over(ce(live(view("strong", U)).z, p.argmax(axis=1)), mask)
    return ce(live(view("labelled", X)).z, Y).mean() + ramp * fix, mask, {}


def adello(live, fixed, step, memory):
    p = fixed(view("weak", U)).p
    q = 0.999 * memory["shares"] + 0.001 * p.mean(axis=0)
    q_alpha = q ** (1 - 0.9 * (step / STEPS) ** 2)
    q_alpha, mask = q_alpha / q_alpha.sum(), p.max(axis=1) >= 0.95
    own = ce(live(view("labelled", X)).z + np.log(COUNTS / 100 / q_alpha), Y)
    fix = mask * ce(live(view("strong", U)).z + np.log(q / q_alpha), p.argmax(axis=1))
    return own.mean() + (step >= 40) * fix.mean(), mask, {"shares": q}


def openmatch(live, fixed, step, memory, variant=""):
    x, y = view("labelled", np.r_[X, X]), np.r_[Y, Y]
    hot = target = np.eye(K)[y]

    def mix(rows):
        return 0.4 * SHARE * rows + (1 - 0.4 * SHARE) * np.roll(rows, 1, axis=0)

    own, penalty = live(mix(x) if variant == "mixup" else x), 0
    if variant == "mixup":
        hot = target = mix(hot)
    elif variant.startswith("smooth"):
        target = 0.99 * hot + 0.01 / K
        hot = np.where(hot, 0.99, 0.01) if variant == "smooth both" else hot
    elif variant == "mbls":
        penalty = 0.1 * np.maximum(own.z.max(axis=1, keepdims=True) - own.z - 10, 0).mean()
    elif variant == "rankmixup":
        gaps = np.maximum(live(mix(x)).z.max(axis=1) - own.z.max(axis=1) + 0.1, 0)
        penalty = 0.5 * gaps[y != np.roll(y, 1)].mean()
    elif variant.startswith("mmce"):
        c, right = own.p.max(axis=1), own.p.argmax(axis=1) == y
        e = np.where(right, (1 - c) / right.sum(), -c / (~right).sum())
        if variant == "mmce":  # as its authors' code has it
            e /= np.where(right, right.sum(), (~right).sum())
        penalty = 9 * np.sqrt((np.outer(e, e) * np.exp(-abs(c[:, None] - c) / 0.4)).sum())

    first, second, p = (
        live(view("weak", U)),
        live(view("weak", U, 1)),
        fixed(view("weak", U_KEPT, 2)).p,
    )
    q = np.r_[first.q, second.q].clip(1e-15, 1 - 1e-15)
    entropy = -(q * np.log(q) + (1 - q) * np.log(1 - q)).mean()
    mask = (p.max(axis=1) > 0.95) & memory["kept"][ROWS[B:]]
    fix = mean_over(ce(live(view("strong", U_KEPT)).z, p.argmax(axis=1)), mask)
    loss = (ce(own.z, target) + ova(own.q, hot)).mean() + penalty + 0.1 * entropy
    return loss + 0.5 * socr(first, second) + (step >= 40) * fix, mask, {}


def calimatch(
    live, fixed, step, memory, weights=(0.5, 1, 0.5), gates=(0.5, 0.95), scaled=False, oko=False
):
    """`weights` are those of L_ova, L_cal and L_ocal."""
    x, hot = view("labelled", X), np.eye(K)[Y]
    own, sure, weak = live(x), fixed(x), fixed(view("weak", U))
    gamma = look_up(memory["gamma"], (sure.ps if scaled else sure.p).max(axis=1))
    delta = look_up(memory["delta"], (sure.qs if scaled else sure.q).max(axis=1))
    cal = -(np.where(hot, gamma, (1 - gamma) / (K - 1)) * np.log(own.ps + 1e-5)).sum(axis=1)
    ocal = ova(own.qs, np.where(hot, delta, 1 - delta))
    mask = ((weak.ps * weak.qs).sum(axis=1) >= gates[0]) & (weak.ps.max(axis=1) >= gates[1])
    fix = mean_over(ce(live(view("strong", U)).z, weak.ps.argmax(axis=1)), mask)
    loss = ce(own.z[SETS].sum(axis=1), Y[SETS[:, 0]]).mean() if oko else ce(own.z, Y).mean()
    loss += weights[0] * ova(own.q, hot).mean()
    loss += 0.5 * socr(live(view("weak", U)), live(view("weak", U, 1)))
    return loss + (step >= 40) * ((weights[1] * cal + weights[2] * ocal).mean() + fix), mask, {}


def calimatch_plus(live, fixed, step, memory):
    x = view("labelled", X)
    own, gamma = live(x), look_up(memory["gamma"], fixed(x).p.max(axis=1))
    cal = -(np.where(np.eye(K)[Y], gamma, (1 - gamma) / (K - 1)) * np.log(own.ps + 1e-5)).sum(1)
    guide = fixed(view("weak", U)).ps * np.exp(memory["votes"][ROWS[:B]])
    mask = (guide.max(axis=1) / guide.sum(axis=1) >= 0.7) & memory["kept"][ROWS[:B]]
    fix = mean_over(ce(live(view("strong", U)).z, guide.argmax(axis=1)), mask)
    return ce(own.z, Y).mean() + (step >= 40) * (cal.mean() + fix), mask, {}


def iomatch(live, fixed, step, memory):
    own, weak, strong = live(view("labelled", X)), fixed(view("weak", U)), live(view("strong", U))
    recent = memory["recent"].copy()
    recent[step % 128] = weak.p.mean(axis=0)
    a = weak.p / recent.mean(axis=0)
    a /= a.sum(axis=1, keepdims=True)
    u = (a * (1 - weak.q)).sum(axis=1)
    v, mask = np.c_[a * weak.q, u], (a.max(axis=1) >= 0.95) & (u < 0.5)
    loss = ce(own.z, Y) + ova(own.q, np.eye(K)[Y]) + mask * ce(strong.z, a)
    return (loss + (v.max(axis=1) >= 0.5) * ce(strong.h, v)).mean(), mask, {"recent": recent}


def mtc(live, fixed, step, memory):
    x, labelled = view("labelled", X), 100 / (100 + len(POOL)) > COINS
    d = expit(live(view("weak", np.where(labelled[:, None], X, U))).h[:, 0])
    t = np.where(labelled, 1, memory["targets"][ROWS[:B]])
    loss = -(np.log(expit(live(x).h[:, 0])) + t * np.log(d) + (1 - t) * np.log(1 - d)).mean()
    mask, pair = memory["kept"][ROWS[B:]], [view("weak", U_KEPT, n) for n in (1, 2)]
    if step < 100:
        return loss + ce(live(x).z, Y).mean(), mask, {}
    guess = ((fixed(pair[0]).p + fixed(pair[1]).p) / 2) ** 2
    guess, share = guess / guess.sum(axis=1, keepdims=True), max(1.5 * SHARE, 1 - 1.5 * SHARE)
    inputs, targets = (
        share * rows + (1 - share) * rows[ORDER]
        for rows in (np.r_[x, *pair], np.r_[np.eye(K)[Y], guess, guess])
    )
    errors = ((live(inputs).p - targets) ** 2).mean(axis=1)[2 * B :]
    return loss + ce(live(inputs).z, targets)[:B].mean() + 75 * mean_over(errors, mask), mask, {}


def energy(z, temperature=1):
    z = np.sort(z / temperature, axis=1)
    return temperature * (logsumexp(z, axis=1) - logsumexp(z[:, :-1], axis=1))


def safestudent(live, fixed, step, memory, tau=None):
    teacher = heads(memory["teacher"]["params"]["head"], view("weak", U))
    e, z = energy(teacher.z), live(view("strong", U)).z
    high, low = np.percentile(e, [60, 10]) if tau is None else (tau, tau - 0.1)
    seen, unseen, weights = e > high, e < low, (0.3, 0.05) if tau is None else (1, 0.01)
    loss = weights[0] * mean_over(ce(z, teacher.p.argmax(axis=1)) + kl(teacher.p, z), seen)
    if unseen.any():
        flat = np.exp(1 - e / e[unseen].max()) * kl(np.full((B, K), 1 / K), z)
        loss += weights[1] * flat[unseen].mean()
    return ce(live(view("labelled", X)).z, Y).mean() + (step >= 200) * loss, seen, {}


def scomatch(live, fixed, step, memory):
    def logits(network, x):
        return np.c_[network(x).z, network(x).h]

    weak, places = view("weak", np.r_[U, U]), PLACES % min(step, 256)
    first, second = np.split(softmax(logits(fixed, weak), axis=1), 2)
    strong = np.split(logits(live, view("strong", np.r_[U, U])), 2)
    top, seen = first.max(axis=1), first.argmax(axis=1) < K
    queued = (memory["scores"][places] < 0.95) * ce(logits(live, memory["queue"][places]), [K] * B)
    mask = top >= np.where(seen, 0.95, memory["threshold"])
    loss = ce(logits(live, view("labelled", X)), Y)
    loss += (step >= 40) * (queued + mask * ce(strong[0], first.argmax(axis=1)))
    closed = (second.argmax(axis=1) < K) & (top >= 0.95)
    loss += closed * ce(strong[1][:, :K], second[:, :K].argmax(axis=1))

    after = {name: memory[name].copy() for name in ("queue", "scores")}
    scores = first[:, :K].max(axis=1)
    after["queue"][step % 256], after["scores"][step % 256] = weak[scores.argmin()], scores.min()
    after["counts"] = memory["counts"] + [sum((top > 0.95) & side) for side in (seen, ~seen)]
    if (step + 1) % 3 == 0:
        ratio = after["counts"][1] / after["counts"][0]
        after |= {"threshold": np.clip(0.95 * ratio, 0.75, 0.95), "counts": [0, 0]}
    return loss.mean(), mask, after


FORMULAS = {
    "supervised": supervised,
    "fixmatch": fixmatch,
    "adello": adello,
    "openmatch": openmatch,
    "openmatch-smoothing": functools.partial(openmatch, variant="smooth"),
    "openmatch-smoothing@smooth_detector=true": functools.partial(openmatch, variant="smooth both"),
    **{
        f"openmatch-{name}": functools.partial(openmatch, variant=name)
        for name in ("mixup", "mbls", "rankmixup", "mmce")
    },
    "openmatch-mmce@standard=true": functools.partial(openmatch, variant="mmce standard"),
    "calimatch": calimatch,
    "calimatch@normalise=true,detector_weight=0.1,detector_calibration=0.2,known=0.6,confident=0.8,"
    "scaled_lookup=true,labelled_loss=oko": functools.partial(
        calimatch, weights=(0.1, 1, 0.2), gates=(0.6, 0.8), scaled=True, oko=True
    ),
    "calimatch@calibrate=classifier": functools.partial(calimatch, weights=(0.5, 1, 0)),
    "calimatch@calibrate=detector,gate=none": functools.partial(
        calimatch, weights=(0.5, 0, 0.5), gates=(0, 0.95)
    ),
    "calimatch-plus": calimatch_plus,
    "iomatch": iomatch,
    "mtc": mtc,
    "safestudent": safestudent,
    "safestudent@energy=1.5": functools.partial(safestudent, tau=1.5),
    "scomatch": scomatch,
}


@functools.cache
def build(spec):
    """The method's trainer, and the shapes of its weights."""
    trainer = Trainer(choose_method(spec, methods=open_set.METHODS), CONFIG, K)
    return trainer, jax.eval_shape(trainer.network.init, KEY, X)["params"]


def variables(spec, scale=2.0, seed=1):
    """Random weights for the method's head, which reads the inputs as they are."""
    rng = np.random.default_rng(seed)

    def draw(leaf):
        if not leaf.shape:  # a temperature
            return np.float64(rng.uniform(1.1, 1.4))
        return rng.normal(0, scale if leaf.shape[0] == WIDTH else scale / 16, leaf.shape)

    scaling = {"mean": np.zeros(WIDTH), "std": np.ones(WIDTH)}
    return {"params": jax.tree.map(draw, build(spec)[1]), "scaling": scaling}


@functools.cache
def compiled_loss(spec):
    trainer, _ = build(spec)
    rows = ROWS if spec.startswith(("openmatch", "mtc")) else ROWS[:B]
    x, y, info, *pool = jax.device_put((X, Y, SETS if "oko" in spec else COUNTS, POOL[rows], rows))

    def loss(variables, step, memory):
        def of(bound):
            known = x, y, info, Unlabelled(*pool), dict(memory), KEY, step
            batch = Batch(*known, bound, CONFIG, KEY, jnp.float32)
            return trainer.method.loss(batch).mean(), batch.memory

        return trainer.network.apply(variables, method=of)

    quickly = {"xla_backend_optimization_level": 0}
    return jax.jit(jax.value_and_grad(loss, has_aux=True), compiler_options=quickly)


def compare(spec, weights, step, memory):
    """Check the loss, the new memory, and the slope along each array. Returns the mask."""
    (loss, remembered), gradient = compiled_loss(spec)(weights, step, memory)
    leaves, structure = jax.tree.flatten(weights["params"]["head"])

    def formula(live):
        networks = (functools.partial(heads, structure.unflatten(w)) for w in (live, leaves))
        return FORMULAS[spec](*networks, step, memory)

    expected, mask, changes = formula(leaves)
    assert_allclose(loss, expected, rtol=2e-5)
    for name in MEMORY:
        assert_allclose(remembered[name], (memory | changes)[name], atol=1e-5, err_msg=name)
    for n, slopes in enumerate(jax.tree.leaves(gradient["params"]["head"])):
        direction = np.random.default_rng(n).normal(size=slopes.shape)
        up, down = (
            formula([*leaves[:n], leaves[n] + size * direction, *leaves[n + 1 :]])[0]
            for size in (1e-6, -1e-6)
        )
        assert_allclose(np.vdot(slopes, direction), (up - down) / 2e-6, rtol=5e-3, atol=1e-3)
    return mask


def test_every_method_has_a_formula():
    assert FORMULAS.keys() >= open_set.METHODS.keys()


@pytest.mark.parametrize("spec", FORMULAS)
def test_loss_gradient_and_memory_follow_the_formulas(spec, known_draws):
    memory = MEMORY | {"teacher": variables(spec, seed=2)}
    for step in (39, 40, 99, 100, 199, 200, 700):  # on both sides of each warm-up's end
        mask = compare(spec, variables(spec), step, memory)
        assert mask is None or 0 < mask.sum() < B


@pytest.mark.parametrize("spec", [spec for spec in FORMULAS if spec != "supervised"])
def test_a_batch_with_nothing_selected(spec, known_draws):
    memory = MEMORY | {"teacher": variables(spec, 0), "kept": np.zeros(len(POOL), bool)}
    assert not compare(spec, variables(spec, 0.05), 700, memory).any()


def test_only_calibration_trains_the_temperatures_and_they_are_clipped(known_draws):
    weights, memory = variables("calimatch"), MEMORY | {"teacher": variables("calimatch")}

    def slopes(step):
        head = compiled_loss("calimatch")(weights, step, memory)[1]["params"]["head"]
        return np.array([head["temperature"], head["detector_temperature"]])

    assert not slopes(39).any() and slopes(40).all()
    weights["params"]["head"] |= {
        "temperature": np.array(0.1),
        "detector_temperature": np.array(9.0),
    }
    compare("calimatch", weights, 700, memory)


@pytest.mark.parametrize(
    ("settings", "temperature", "learned"),
    [
        ("", 1.5, True),
        ("temperature=9,clip_temperature=false", 9, True),
        ("learn_temperature=false,temperature=2", 2, False),
    ],
)
def test_starting_temperatures(settings, temperature, learned):
    network = build(f"calimatch@{settings}")[0].network
    outputs, weights = jax.jit(network.init_with_output)(KEY, X)
    assert_allclose(outputs.scaled * temperature, outputs.logits, rtol=1e-5)
    assert_allclose(outputs.scaled_detector * temperature, outputs.detector, rtol=1e-5)
    assert ("temperature" in weights["params"]["head"]) == learned


def pause(spec, epoch, memory=None, seed=1, job=JOB):
    """A pause with random weights, holding `memory` or else the method's first."""
    trainer, _ = build(spec)
    first = Pause(job, 0, trainer.model(variables(spec, seed=seed), (WIDTH,)), {})
    return replace(first, epoch=epoch, memory=memory or trainer.method.remember(first))


def after(spec, *arguments, **options):
    return build(spec)[0].method.between_epochs(pause(spec, *arguments, **options))


def outputs(spec, inputs, seed=1):
    return heads(variables(spec, seed=seed)["params"]["head"], inputs)


@pytest.mark.parametrize("settings", ["", "@clamp=false", "@clamp=false,floor=false,table_bins=5"])
def test_calimatch_builds_its_tables_from_scaled_validation_outputs(settings):
    spec, bins = f"calimatch{settings}", 5 if "bins" in settings else 30
    held, memory = outputs(spec, HELD.inputs), after(spec, 1).memory
    assert np.isnan(pause(spec, 0).memory["gamma"]).all()
    for name, probs, floor in (("gamma", held.ps, 1 / K), ("delta", held.qs, 0.5)):
        for b, entry in enumerate(memory[name]):
            low, high = b / bins, (b + 1) / bins
            inside = (probs.max(axis=1) > low) & (probs.max(axis=1) <= high)
            expected = (
                (probs.argmax(axis=1) == HELD.labels)[inside].mean() if inside.any() else np.nan
            )
            if "clamp" not in settings:
                expected = np.clip(expected, round(low, 2), round(high, 2))
            assert_allclose(entry, np.maximum(expected, floor * ("floor" not in settings)), 1e-6)


@pytest.mark.parametrize(
    ("targets", "table"), [("own", np.nan), ("constant", 0.97), ("lower-edge", [0, 0.33, 0.67])]
)
def test_calimatchs_other_targets_need_no_validation(targets, table):
    spec = f"calimatch@targets={targets},table_bins=3"
    memory = after(spec, 1, job=replace(JOB, validation=None)).memory
    assert_allclose([memory["gamma"], memory["delta"]], np.broadcast_to(table, (2, 3)))
    assert not build(spec)[0].method.reads_validation


def test_openmatch_keeps_what_its_detector_accepts_as_the_predicted_class():
    pool = outputs("openmatch", POOL)
    expected = pool.q[np.arange(len(POOL)), pool.p.argmax(axis=1)] >= 0.5
    assert 0 < expected.mean() < 1
    assert_array_equal(after("openmatch", 1, {"kept": ~expected}).memory["kept"], expected)


def test_mtc_stores_the_latest_prediction_and_from_round_ten_the_mean_of_ten():
    memory, history = pause("mtc", 0).memory, []
    assert not memory["targets"].any()
    for epoch in range(1, 12):
        memory = after("mtc", epoch, memory, seed=epoch).memory
        history.append(d := expit(outputs("mtc", POOL, epoch).h[:, 0]))
        assert_allclose(
            memory["targets"], d if epoch < 10 else np.mean(history[-10:], 0), atol=1e-6
        )
        assert_array_equal(memory["kept"], d > otsu(d))


def test_safestudent_starts_both_from_the_best_epoch_then_follows_every_tenth():
    def accuracy(seed):
        return np.mean(outputs("safestudent", HELD.inputs, seed).p.argmax(axis=1) == HELD.labels)

    def flat(tree):
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    worst, middle, best = sorted((1, 2, 4), key=accuracy)
    assert accuracy(worst) < accuracy(middle) < accuracy(best)
    memory, weights = None, {seed: flat(variables("safestudent", seed=seed)) for seed in (1, 2, 4)}
    followed = 0.996 * weights[best] + 0.004 * weights[worst]
    for epoch, seed, teacher, student in (
        (1, middle, weights[middle], middle),
        (2, best, weights[best], best),
        (19, worst, weights[best], worst),
        (20, middle, weights[best], best),
        (29, worst, weights[best], worst),
        (30, worst, followed, worst),
    ):
        paused = after("safestudent", epoch, memory, seed=seed)
        memory = paused.memory
        assert_allclose(flat(memory["teacher"]), teacher)
        assert_array_equal(flat(paused.model.variables), weights[student])


def test_first_memories_and_scomatchs_new_epoch():
    assert_allclose(pause("adello", 0).memory["shares"], [1 / K] * K)
    assert_array_equal(pause("iomatch", 0).memory["recent"], np.zeros((128, K)))
    first, later = pause("scomatch", 0).memory, after("scomatch", 1, MEMORY).memory
    assert first["period"] == 2 and len(first["queue"]) == 256 and (first["scores"] >= 0.95).all()
    assert_allclose([first["threshold"], later["threshold"], *later["counts"]], [0.95, 0.95, 0, 0])
    assert_array_equal(later["queue"], MEMORY["queue"])


FLAGS = {
    "supervised": lambda o: o.p.max(axis=1) <= 0.95,
    "calimatch": lambda o: (o.ps * o.qs).sum(axis=1) < 0.5,
    "openmatch": lambda o: o.q[np.arange(len(o.q)), o.p.argmax(axis=1)] < 0.5,
    "iomatch": lambda o: (o.p * (1 - o.q)).sum(axis=1) >= 0.5,
    "mtc": lambda o: expit(o.h[:, 0]) < otsu(expit(outputs("mtc", POOL).h[:, 0])),
    "safestudent": lambda o: energy(o.z, 1.5) <= otsu(energy(outputs("safestudent", POOL).z, 1.5)),
    "scomatch": lambda o: softmax(np.c_[o.z, o.h], axis=1)[:, :K].max(axis=1) <= 0.5,
}


@pytest.mark.parametrize("name", FLAGS)
def test_predictions_and_flags_with_thresholds_from_the_pool(name):
    trainer, _ = build(name)
    model, expected = trainer.model(variables(name), (WIDTH,)), outputs(name, HELD.inputs)
    detector = open_set.fit_detector(trainer.method, model, JOB)
    flags = detector.scores(model, HELD.inputs) > detector.threshold
    assert_array_equal(flags, FLAGS[name](expected))
    assert 0 < flags.mean() < 1
    assert_allclose(softmax(model.logits(HELD.inputs), axis=1), expected.ps, atol=1e-5)
