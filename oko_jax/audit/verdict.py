"""An audit's numbers in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from oko_jax.audit.findings import Finding
from oko_jax.wording import some

if TYPE_CHECKING:
    from oko_jax.audit.result import Audit

Kind = Literal["calibrated", "overconfident", "underconfident", "miscalibrated"]

_CLASSES_DESCRIBED = 3
_FEW_EXAMPLES = 10
_SLIGHT_GAP = 0.01
_SLIGHT_SHARE_OF_ERRORS = 0.1
_WEAK_EVIDENCE = 0.05
_SCANT_EVIDENCE = 0.1


class Verdict(NamedTuple):
    """The kind "calibrated" means only that these rows show nothing beyond chance.

    It is not `conclusive` if they are too few to have shown even a large error.
    """

    kind: Kind
    headline: str
    details: list[str]
    conclusive: bool

    @property
    def calibrated(self) -> bool:
        return self.kind == "calibrated"


def judge(audit: "Audit") -> Verdict:
    kind, headline = _headline(audit)
    details = [*_about_positives(audit), _about_ece(audit), *_about_classes(audit)]
    conclusive = kind != "calibrated" or not _is_scant(audit)
    if not conclusive:
        headline = f"Too little data to tell. {headline}"
    return Verdict(kind, headline, [*details, *_cautions(audit)], conclusive)


def _is_scant(audit: "Audit") -> bool:
    positive = audit.positive_class
    few_positives = positive is not None and audit.classes[positive].examples < _FEW_EXAMPLES
    return few_positives or audit.top.noise > _SCANT_EVIDENCE


def _headline(audit: "Audit") -> tuple[Kind, str]:
    ece_fails = audit.ece_noise.observed > audit.ece_noise.high
    failing = audit.failing_classes()
    accuracy, gap = (audit.intervals[name].estimate for name in ("accuracy", "overconfidence"))
    stated, right = percents(accuracy + gap, accuracy)
    comparison = f"the model is {stated} sure on average, and right {right} of the time"
    if not (ece_fails or audit.top.beyond_noise or failing):
        return "calibrated", f"No miscalibration beyond noise: {comparison}."

    if audit.positive_class is not None:
        positive = audit.classes[audit.positive_class]
        total = sum(result.observed for result in audit.classes)
        bias = abs(positive.observed - positive.expected) / total
        if bias > max(abs(gap), positive.finding.error) / 2:
            direction = "understated" if positive.observed > positive.expected else "overstated"
            stated, found = percents(positive.expected / total, positive.observed / total)
            return "miscalibrated", (
                f"Miscalibrated: the chance of class {positive.name!r} is {direction}. "
                f"The model gives it {stated} on average, and it occurs in {found} of rows."
            )
    elif not (ece_fails or audit.top.beyond_noise):
        names = some([result.name for result in failing], _CLASSES_DESCRIBED)
        return "miscalibrated", f"Miscalibrated for {_classes(len(failing))} {names}."

    if abs(gap) > max(audit.intervals["ece"].estimate, audit.top.error) / 2:
        kind: Kind = "overconfident" if gap > 0 else "underconfident"
        slight = abs(gap) < min(_SLIGHT_GAP, _SLIGHT_SHARE_OF_ERRORS * (1 - accuracy))
        opening = f"Slightly {kind}" if slight else kind.capitalize()
        return kind, f"{opening} by {_points(abs(gap))}: {comparison}."
    return "miscalibrated", (
        "Miscalibrated: some probabilities are too high and others too low, "
        f"by {_points(audit.ece_noise.observed)} on average."
    )


def _about_positives(audit: "Audit") -> Iterator[str]:
    if audit.positive_class is None:
        return
    positive = audit.classes[audit.positive_class]
    yield (
        f"Class {positive.name!r} occurs {_times(positive.observed)}, "
        f"and the model expects {amount(positive.expected)}."
    )
    if positive.finding.beyond_noise:
        yield f"The largest bias is beyond noise: {_bias(positive.finding, 'it')}."


def _about_ece(audit: "Audit") -> str:
    observed, usual, high, _ = audit.ece_noise
    subject = "The calibration error (ECE)"
    if audit.positive_class is not None:
        subject += " of that class"
    return (
        f"{subject} is {observed:.4f}, which is {'beyond' if observed > high else 'within'} noise: "
        f"on these {audit.rows:,} rows a perfectly calibrated model would show about {usual:.4f}, "
        f"and up to {high:.4f}."
    )


def _about_classes(audit: "Audit") -> Iterator[str]:
    if audit.top.beyond_noise and audit.ece_noise.observed <= audit.ece_noise.high:
        yield f"A test without bins finds more than noise: {_bias(audit.top, 'the top class')}."
    if audit.positive_class is not None:
        return
    failing = audit.failing_classes()
    if not failing:
        yield "No class on its own is miscalibrated beyond noise."
        return
    names = some([result.name for result in failing[:_CLASSES_DESCRIBED]])
    yield (
        f"{len(failing)} of the {len(audit.classes)} classes "
        f"{'is' if len(failing) == 1 else 'are'} miscalibrated beyond noise. Worst: {names}."
    )
    for result in failing[:_CLASSES_DESCRIBED]:
        yield f"Class {result.name!r}: {_bias(result.finding, 'it')}."


def _cautions(audit: "Audit") -> Iterator[str]:
    if audit.top.noise > _WEAK_EVIDENCE and not audit.top.beyond_noise:
        unit = "rows" if audit.group_count is None else "groups"
        size = f"up to {_points(audit.top.noise)}" if audit.top.noise < 0.5 else "any size"
        yield f"With so few {unit}, over- or underconfidence of {size} could go unnoticed."
    rare = [result.name for result in audit.classes if result.examples < _FEW_EXAMPLES]
    if rare:
        yield (
            f"Fewer than {_FEW_EXAMPLES} examples say little about "
            f"{_classes(len(rare))} {some(rare, 5)}."
        )
    if audit.ruled_out:
        floor = "; the NLL counts it as 1e-12" if audit.nll_is_floored else ""
        rows = "1 row" if audit.ruled_out == 1 else f"{audit.ruled_out:,} rows"
        yield f"In {rows} the true class has a probability of 0, or below 1e-12{floor}."


def _bias(finding: Finding, subject: str) -> str:
    low, high = percents(finding.low, finding.high)
    span = low if low == high else f"{low} to {high}"
    return (
        f"where the model gives {subject} {span}, it occurs {_times(finding.observed)} "
        f"against {amount(finding.expected)} expected"
    )


def percents(first: float, second: float) -> tuple[str, str]:
    """Two shares, with enough decimals to show a small difference between them."""
    for decimals in (1, 2, 3):
        if abs(first - second) >= 5 * 10 ** -(decimals + 2):
            break
    else:
        decimals = 1 if first == second or 0.01 < first < 0.99 else 3
    return f"{first:.{decimals}%}", f"{second:.{decimals}%}"


def amount(count: float) -> str:
    """A count, or a sum of probabilities or of weights."""
    return f"{count:,.0f}" if count >= 100 or count % 1 == 0 else f"{count:.3g}"


def _times(count: float) -> str:
    return "once" if count == 1 else f"{amount(count)} times"


def _points(share: float) -> str:
    return f"{100 * share:.1f} points" if share >= 0.01 else f"{100 * share:.2g} points"


def _classes(count: int) -> str:
    return "class" if count == 1 else "classes"
