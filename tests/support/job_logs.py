"""Synthetic logs in the form that GitHub Actions gives them."""

RED, GREEN, CYAN, PLAIN = "\x1b[31m\x1b[1m", "\x1b[32m", "\x1b[36;1m", "\x1b[0m"
EXIT = "##[error]Process completed with exit code 1."


def step(command, *output):
    script = [f"{CYAN}{command}{PLAIN}", "shell: /usr/bin/bash -e {0}", "env:", "  ON_ERROR: fail"]
    return [f"##[group]Run {command}", *script, "##[endgroup]", *output]


def chatter(count, text="copied item {} to the cache"):
    """Lines that differ in more than their numbers."""
    letters = str.maketrans("0123456789", "ghjkmnpqvw")
    return [text.format(str(n).translate(letters)) for n in range(count)]


def job(*steps):
    lines = [
        "Current runner version: '2.321.0'",
        "##[group]Operating System",
        "Ubuntu",
        "##[endgroup]",
        *step("actions/checkout@v4", "[command]/usr/bin/git init", "hint: set-up chatter"),
        *step("install", *chatter(200, "Downloading http-errors-{}"), "error: retried, and passed"),
        *(line for lines in steps for line in lines),
        "Post job cleanup.",
        *chatter(300, "[command]/usr/bin/git config --unset-all tidying.{}"),
        "fatal: tidying found no such key",
        "Cleaning up orphan processes",
    ]
    # An entry may hold several lines, of which only the first gets a timestamp.
    stamped = (f"2025-03-04T10:11:12.{n % 10**7:07}Z {line}\n" for n, line in enumerate(lines))
    return ("\ufeff" + "".join(stamped)).encode()


def pytest_run(passing=3000, seconds="12.01"):
    return step(
        "pytest -v",
        *chatter(passing, f"tests/test_io.py::test_error_{{}} {GREEN}PASSED{PLAIN} [ 50%]"),
        f"tests/test_sum.py::test_total {RED}FAILED{PLAIN} [ 51%]",
        *chatter(passing, f"tests/test_net.py::test_fails_{{}} {GREEN}PASSED{PLAIN} [ 99%]"),
        "=================================== FAILURES ===================================",
        "__________________________________ test_total __________________________________",
        "",
        "    def test_total():",
        ">       assert total([1, 2]) == 3",
        f"{RED}E       assert 4 == 3{PLAIN}",
        "",
        "tests/test_sum.py:9: AssertionError",
        "---------- coverage: platform linux ----------",
        *chatter(400, "src/module_{}.py      120      4    97%"),
        "=========================== short test summary info ============================",
        "FAILED tests/test_sum.py::test_total - assert 4 == 3",
        f"1 failed, {passing * 2} passed in {seconds}s",
        EXIT,
    )


def _amid(command, noise, *failure):
    return step(command, *chatter(1500, noise), *failure, *chatter(1500, noise), EXIT)


CASES = {
    "pytest": ([pytest_run()], ["assert total([1, 2]) == 3", "E       assert 4", "1 failed"]),
    "go": (
        [
            _amid(
                "go test -v ./...",
                "--- PASS: TestError{} (0.00s)",
                "    sum_test.go:14: got 4, want 3",
                "--- FAIL: TestTotal (0.00s)",
            )
        ],
        ["got 4, want 3", "--- FAIL: TestTotal"],
    ),
    "cargo": (
        [
            _amid(
                "cargo build",
                "   Compiling thiserror-{} v1.0.0",
                f"{RED}error[E0308]{PLAIN}: mismatched types",
                "  --> src/sum.rs:4:5",
                "   |",
                '4  |     "three"',
                "   |     ^^^^^^^ expected `u32`, found `&str`",
            )
        ],
        ["error[E0308]: mismatched types", "src/sum.rs:4:5", "found `&str`"],
    ),
    "jest": (
        [
            _amid(
                "npm test",
                "  ✓ throws an error for {} (3 ms)",
                "FAIL src/sum.test.js",
                "  ● total \u203a adds",
                "",
                "    Expected: 3",
                "    Received: 4",
                "",
                "      at Object.<anonymous> (src/sum.test.js:5:20)",
            )
        ],
        ["FAIL src/sum.test.js", "Received: 4", "sum.test.js:5:20"],
    ),
    "gcc among warnings": (
        [
            _amid(
                "make -j8",
                "src/{}.c:3:1: warning: unused variable [-Wno-error=unused]",
                "src/sum.c:7:12: error: 'count' undeclared",
                "    7 |     return count;",
            )
        ],
        ["'count' undeclared", "return count;"],
    ),
    "maven among logged errors": (
        [
            _amid(
                "mvn verify",
                "10:11:12 ERROR pool - connection {} refused, retrying",
                "[ERROR] total(SumTest)  Time elapsed: 0.1 s  <<< FAILURE!",
                "org.opentest4j.AssertionFailedError: expected: <3> but was: <4>",
                "\tat SumTest.total(SumTest.java:11)",
            )
        ],
        ["but was: <4>", "SumTest.java:11"],
    ),
    "traceback": (
        [
            _amid(
                "python build.py",
                "built page {}",
                "Traceback (most recent call last):",
                '  File "build.py", line 3, in <module>',
                "    pages[name]",
                "KeyError: 'index'",
            )
        ],
        ['File "build.py", line 3', "KeyError: 'index'"],
    ),
    "a problem matcher": (
        [_amid("tsc", "emitted {}", "##[error]src/a.ts(3,7): error TS2322: not assignable")],
        ["TS2322"],
    ),
    "an action": (
        [step("acme/deploy@v1", *chatter(500), "##[error]Input required: region")],
        ["Run acme/deploy@v1", "Input required: region"],
    ),
    "no word of failure": (
        [step("./check-format", *chatter(900), "-x=1", "+x = 1", EXIT)],
        ["Run ./check-format", "-x=1", "+x = 1"],
    ),
    "a later step prints much": (
        [pytest_run(10), step("docker logs db", *chatter(5000, "ERROR: relation {} is missing"))],
        ["E       assert 4 == 3"],
    ),
    "a later step fails for it": (
        [pytest_run(10)[:-1], step("upload", *chatter(300)), step("exit 1", EXIT)],
        ["E       assert 4 == 3", "Run exit 1"],
    ),
    "groups of its own": (
        [
            step(
                "./ci",
                *("##[group]Run tests", *chatter(300), "FAILED test_total", *chatter(300)),
                *("##[endgroup]", "##[group]Run report", *chatter(300), "##[endgroup]", EXIT),
            )
        ],
        ["Run ./ci", "FAILED test_total"],
    ),
    "an error of several lines": (
        [step("acme/lint@v2", *chatter(300), "##[error]Lint found:\n\n  a.js\n    x is unused")],
        ["Lint found:", "a.js", "x is unused"],
    ),
    "an empty group before the error": (
        [step("./ci", *chatter(300), "+x = 1", "##[group]Run report", "##[endgroup]", EXIT)],
        ["Run ./ci", "+x = 1"],
    ),
    "an action with no inputs": (
        [["##[group]Run acme/deploy@v1", "##[endgroup]", "##[error]No region is set"]],
        ["Run acme/deploy@v1", "No region is set"],
    ),
    "a time-out": (
        [step("./serve", *chatter(700), "waiting for db", "##[error]The operation was canceled.")],
        ["waiting for db", "was canceled"],
    ),
}
"""The steps of a job, and what an excerpt must show."""
