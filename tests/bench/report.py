from statistics import median


def interleaved(rounds, **measures):
    """Run each measure once a round, so that a busy moment hits all alike. Returns the runs."""
    runs = {name: [] for name in measures}
    for number in range(rounds):
        for name in list(measures)[:: -1 if number % 2 else 1]:
            runs[name].append(measures[name]())
    return runs


def medians(rounds, **measures):
    return [median(values) for values in interleaved(rounds, **measures).values()]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def skipped(reason):
    print(f"| Skipped: {reason} | | | |", flush=True)


def row(measure, unit, ours, theirs=None):
    if theirs is None:
        print(f"| {measure} | {figure(ours)}{unit} | | |", flush=True)
    else:
        ratio = f"{ours / theirs:.2f}x" if ours > theirs / 20 else f"1/{theirs / ours:.0f}"
        print(
            f"| {measure} | {figure(ours)}{unit} | {figure(theirs)}{unit} | {ratio} |", flush=True
        )
