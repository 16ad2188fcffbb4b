"""A profile's matmuls under the roofs that the chip's DRAM and cores set."""

from math import log10, sqrt

from ttbench.models.profiles import Profile, RooflinePoint
from ttbench.profiles import report
from ttbench_api.dashboard import formatting
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_MARGIN = 3  # the factor by which the axes reach beyond the points and the ridges


def figure(profile: Profile) -> Json | None:
    """An op that uses no DRAM has no intensity, and stands in a column at the right."""
    if not (peaks := profile.peaks) or not (points := profile.roofline):
        return None
    bytes_s = peaks.bandwidth_mb_s * 1e6
    used = {point.math_fidelity for point in points}
    roofs = {name: flops for name, flops in peaks.flops.items() if name in used} or peaks.flops
    known = [p.intensity for p in points if p.intensity] + [f / bytes_s for f in roofs.values()]
    left, right = min(known) / _MARGIN, max(known) * _MARGIN
    longest, traces = max(point.time_s for point in points), []
    for look, name in enumerate([*peaks.flops, None]):
        if name in roofs:
            top = roofs[name] / 1e12
            corners = [left, roofs[name] / bytes_s, right], [left * bytes_s / 1e12, top, top]
            line = {"color": parts.colour(look), "width": 1.5}
            traces.append(parts.trace(f"Peak at {name}", *corners, mode="lines", line=line))
        for in_dram in (True, False):
            its = [p for p in points if p.math_fidelity == name and bool(p.intensity) == in_dram]
            if not its:
                continue
            marker = {
                "color": parts.colour(look),
                "symbol": parts.symbol(look) + "-open" * (not in_dram),
                "size": [6 + 14 * sqrt(point.time_s / longest) for point in its],
                "opacity": 0.75,
            }
            trace = parts.trace(
                f"{name or 'Other'} ops{'' if in_dram else ' with no DRAM figure'}",
                [point.intensity or right / 1.3 for point in its],
                [point.flops / 1e12 for point in its],
                mode="markers",
                marker=marker,
                hovertext=list(map(_hover, its)),
            )
            traces.append(trace)
    span = [log10(left), log10(right)]
    return parts.whole(
        f"Roofline of {profile.result.name}",
        traces,
        subtitle=f"One chip of {profile.result.device.card}, with {peaks.cores} cores",
        xaxis=parts.value_axis("Operations per byte of DRAM", "log", range=span),
        yaxis=parts.value_axis("TFLOP/s", "log"),
    )


def _hover(point: RooflinePoint) -> str:
    return parts.text(
        f"Op {point.number}: {parts.shortened(point.code, 60)}",
        point.size,
        f"{report.tflops(point.flops)} TFLOP/s",
        f"{point.intensity:,.1f} operations per byte" if point.intensity else "",
        f"{report.time(point.time_s)} in {formatting.count(point.ops, 'call')}",
    )
