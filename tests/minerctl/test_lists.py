"""`queue add --from` reads what people have, and drops or invents no issue in silence."""

import csv
import io
import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minerctl import MinerdError
from minerctl.cli.lists import parse
from tests.support.lists import check_list, read

REPO = "acme/w"
A, B, OTHER = (f"https://github.com/{REPO}/issues/{number}" for number in (12, 13, 7))
PULL = f"https://github.com/{REPO}/pull/14"
BOTH = [f"{REPO}#12", f"{REPO}#13"]
RANKED = [f"{REPO}#12 3", f"{REPO}#13 1.5"]
WHEN = "2026-12-01 10:00:00 +0000 UTC"
ISSUES = [
    {"number": 12, "title": "404 after #7", "url": A, "milestone": {"number": 3}},
    {"number": 13, "title": OTHER, "url": B, "id": 99},
]

WITH_THEIR_REPOSITORY = {
    "gh search": f"{REPO}\t12\topen\t404\tkind/bug\t{WHEN}\n{REPO}\t13\topen\t{OTHER}\t\t{WHEN}",
    "gh search with kinds": f"issue\t{REPO}\t12\topen\t5\t\t{WHEN}\nissue\t{REPO}\t13\topen\t6\t\t",
    "gh search on a terminal": "\nShowing 2 of 2 issues\n\nREPO    ID   TITLE   LABELS  UPDATED\n"
    f"{REPO}  #12  #7      bug     about 1 day ago\n{REPO}  #13  404             about 2 days ago",
    "an older gh search": f"Showing 2 of 2 issues\n\n{REPO}  #12  Crash  bug  about 1 day ago\n"
    f"{REPO}  #13  404         about 2 days ago",
    "gh project": f"Issue\t404\t12\t{REPO}\tPVTI_a\nIssue\tSlow\t13\t{REPO}\tPVTI_b",
    "gh --json": json.dumps(ISSUES),
    "gh search --json": json.dumps(
        [{"number": n, "repository": {"name": "w", "nameWithOwner": REPO}} for n in (12, 13)]
    ),
    "gh api": json.dumps(
        {"items": [{"url": f"https://api.github.com/repos/{REPO}/issues/{n}"} for n in (12, 13)]}
    ),
    "gh api --paginate": json.dumps(ISSUES[:1]) + json.dumps(ISSUES[1:]),
    "gh api graphql": json.dumps({"data": {"repository": {"issues": {"nodes": ISSUES}}}}),
    "gh project --format json": json.dumps({"items": [{"content": issue} for issue in ISSUES]}),
    "jq .": json.dumps(ISSUES, indent=2),
    "jq .[]": "\n".join(json.dumps(issue, indent=2) for issue in ISSUES),
    "jq -c .[]": "\n".join(map(json.dumps, ISSUES)),
    "jq .[].url": f'"{A}"\n"{B}"',
    "jq map(.url)": json.dumps([A, B], indent=2),
    "jq, with titles": f"{A} Crash on save, like {OTHER} did\n{B} Slow",
    "jq, with titles first": f"3 ways to crash {A}\nSlow start: {B}",
    "jq, with numbers and URLs": f'12,"{A}"\n13,"{B}"',
    "tasks": f"# Week 3\n\nSome prose, 2 lines.\n- [ ] {A}\n- [x] {OTHER}\n  * [ ] {REPO}#13 5 s",
    "linked tasks": f"1. [ ] [[Bug] like #7]({A})\n2. [X] #7\n3. [ ] Slow start, see <{B}>.",
    "bullets": f"## Next\n- {A}\n- {REPO} 13",
    "Projects": f'Title\tURL\tStatus\tParent issue\n"Save\t{A}\tTodo\t{OTHER}\n#1 at 5"\t{B}\t\t',
    "titles that begin like comments": f"Title,URL\n#7 again,{A}\n# of files,{B}",
    "titles that begin like tasks": f'URL,Body\n{A},"Steps:\n- [ ] #7"\n{B},x',
    "titles first": f"404 on save,{A}\n[2] slow,{B}",
    "a repository column": f"Title;Repository;Number\nCrash;{REPO};12\n7;{REPO};13",
    "a repository first": f"{REPO},12\n{REPO},13",
    "a row counter": f"#,Issue\n1,{A}\n2,{B}",
    "unknown names": f"Aufgabe;Adresse\nAbsturz;{A}\nLangsam;{B}",
    "captions": f"2026 backlog,\nYear:,2026\n,\nTitle,URL\nCrash,{A}\nTitle,URL\nSlow,{B}",
    "copied with its fence": f"```json\n{json.dumps(ISSUES)}\n```",
    "one column": f"URL\n{A}\n\n{B}",
    "formulas": f'Issue\tTitle\n=HYPERLINK("{A}","#12")\tCrash\n=HYPERLINK("{B}")\tSlow',
    "a Markdown table": f"| Issue | Title |\n|---|:-:|\n| [#12]({A}) | a \\| 7 |\n| {B} | b |",
    "a row commented out": f"{A},\n# {OTHER},\n{B},",
}
WITH_NUMBERS_ALONE = {
    "gh issue list": f'12\tOPEN\t"404\tkind/bug\t{WHEN}\n13\tOPEN\t{OTHER}"\tarea/cli\t{WHEN}',
    "gh issue list on a terminal": f"\nShowing 2 of 2 open issues in {REPO}\n\n"
    "\x1b[4mID \x1b[0m  TITLE  LABELS  UPDATED\n"
    "\x1b[32m#12\x1b[0m  #7     bug     about 1 day ago\n"
    "#13  404            about 2 days ago",
    "an older gh": "#12  Crash  (bug)  about 1 day ago\n#13  7             about 1 day ago",
    "marked": "# this week\n#12 500 errors on 1,2,3\n#13: like #7",
    "bare": "12\n\n13",
    "bullets": "- 12\n- #13. Slow",
    "bare, with titles": "12 crash, on save\n13 404 again",
    "gh --json number": '[{"number": 12, "title": "7"}, {"number": 13}]',
    "jq map(.number)": "[12,13]",
    "jq @csv": '12,"Crash, 7"\n13,"404"',
    "semicolons, and commas in titles": "12;Crash, #7\n13;Slow, #8",
    "jq @tsv without -r": '"12\\tCrash"\n"13\\t404"',
    "jq -c rows": '[12,"Crash"]\n[13,"404"]',
    "jq rows": '[[12,"Crash"],[13,"404"]]',
    "tasks": "- [ ] **#12** after #7\n- [x] #11\n- [ ] Slow start in 2 ways (#13)",
    "the word Issue first": "- Issue #12 stop the restart\n- issue #13: like #7",
    "a header": "Estimate,Issue #,Title\n5,12.0,Crash, on save\n8,#13,Slow",
}
WITH_PRIORITIES = {
    "plain": f"{A} 3 # see #7\n{REPO} #13 1,5",
    "bare": "12 3\n13 1,5",
    "commas": f'{A},3\n,\n{B},"1,5"',
    "exponents": f"{A},3E+00\n{B},1.5E+00",
    "semicolons": "12;3\n;\n13;1,5",
    "Excel's hint": f"sep=!\nURL!Priority\n{A}!3\n{B}!1,5",
    "aligned": f"Title       Number  Priority\nCrash at 7  12      3\n{'':12}13      1.5",
    "another language": f"Titel;Adresse;Priorität\nAbsturz;{A};3\nLangsam;{B};1,50",
    "JSON": json.dumps([{"url": A, "priority": 3}, {"Number": "13", "Priority": "1,5"}]),
}


def saved(text):
    """As Linux, Windows and old Macs would save it."""
    crlf = text.replace("\n", "\r\n") + "\r\n"
    yield from (text.encode(), text.replace("\n", "\r").encode())
    yield from (crlf.encode(name) for name in ("utf-8-sig", "cp1252", "utf-16", "utf-16-be"))


@pytest.mark.parametrize("name", WITH_THEIR_REPOSITORY)
def test_a_list_that_names_its_repository(name):
    for data in saved(WITH_THEIR_REPOSITORY[name]):
        assert read(data) == read(data, "another/repo") == (BOTH, [])


@pytest.mark.parametrize("name", WITH_NUMBERS_ALONE)
def test_a_list_of_numbers_needs_the_repository(name):
    for data in saved(WITH_NUMBERS_ALONE[name]):
        assert read(data, REPO) == (BOTH, [])
        with pytest.raises(MinerdError, match=r"line \d+: .*--repo"):
            read(data)


@pytest.mark.parametrize("name", WITH_PRIORITIES)
def test_priorities(name):
    for data in saved(WITH_PRIORITIES[name]):
        assert read(data, REPO) == (RANKED, [])


@pytest.mark.parametrize("text", ["#7", "#10\n", "#69\n#7", "97 caf\u00e9\n"])
def test_a_very_short_list_is_not_mistaken_for_utf_16(text):
    expected = [f"{REPO}#{number}" for number in re.findall("[0-9]+", text)]
    for encoding in ("utf-8", "cp1252", "utf-16-le", "utf-32"):
        assert read(text.encode(encoding), REPO) == (expected, [])


def test_the_sample_lists(test_data):
    samples = list((test_data / "lists").iterdir())
    assert samples
    for path in samples:
        for data in saved(path.read_text()):
            found, warnings = read(data, REPO)
            assert ([ref.split()[0] for ref in found], warnings) == (BOTH, []), path


@pytest.mark.parametrize(
    ("text", "line", "why"),
    [
        (f"{A}\n{B} #14 #15", 2, "ambiguous"),
        (f"{A} 5 #14, #15", 1, "ambiguous"),
        (f"{A},5\n{B},1 #14", 2, "ambiguous"),
        (f"{A} {B}", 1, "ambiguous"),
        (f"{A}#top,{B}", 1, "ambiguous"),
        ("#12 #13", 1, "ambiguous"),
        ("#11\n#12 and #13", 2, "ambiguous"),
        ("#11\n#12-14", 2, "ambiguous"),
        ("2026 backlog\n12\n13", 1, "ambiguous"),
        (f"3 ways to crash {A}", 1, "ambiguous"),
        ("1. Fix things\n2. Rest", 1, "not a repository"),
        ("12 13", 1, "ambiguous"),
        ("11\n12 13 14", 2, "ambiguous"),
        ("12,13,14", 1, "ambiguous"),
        ("1\t12\n2\t13", 1, "ambiguous"),
        ("12,Crash,3\n1x,Slow,1", 1, "ambiguous"),
        ("404 on save,12", 1, "ambiguous"),
        ("12,kind/bug", 1, "ambiguous"),
        (f"{A},x\n{B},{OTHER}", 2, "ambiguous"),
        (f"{A},1,5", 1, "ambiguous"),
        (f"{A};1,000", 1, "ambiguous"),
        (f"URL,Link\n{A},{A}\n{B},{OTHER}", 3, "ambiguous"),
        ("- [ ] #11\n- [ ] #12, #13", 2, "ambiguous"),
        ("- Issue #12 and #13", 1, "ambiguous"),
        ("- Issue #12 stop\n- Issues like #13 recur", 2, "ambiguous"),
        ("- [ ] Write up what #12 taught us", 1, "ambiguous"),
        (f"- [ ] Either {A} or {B}", 1, "ambiguous"),
        (json.dumps([{"number": 7, "url": A}]), 1, "ambiguous"),
        (f"{A}\n{B} high", 2, "not a priority"),
        (f"{A} 5 soon", 1, "unexpected 'soon'"),
        (f"URL,Priority\n{A},-1", 2, "not a priority"),
        (f"{A}\nnonsense", 2, "not an issue"),
        (f"{REPO}#1x,high\n{B},low", 1, "not a number"),
        (f'Title,URL\n"two\nlines",{A}\nSlow,soon', 4, "not an issue"),
        ("Title,Estimate\nCrash,5", 1, "no column"),
        ("Title,Number\nSteps 1,2,12", 2, "more cells"),
        (f"Title,URL,Status\n{A},,", 2, "not in column 2"),
        (f'URL,Title\n{A},"Crash\n{B},Slow', 2, "quote"),
        (f'[\n{{"url": "{A}"}},\n{{"title": "#7", "id": 7}}\n]', 3, "item 2: .*no issue"),
        (f'[\n{{"url": "{A}"}},\n{{"url"', 3, "cut short"),
        ('[{"number": 3, "url": "https://github.com/acme/w/milestone/3"}]', 1, "not an issue"),
        ("12\tOPEN\tCrash\n#REF!\tOPEN\tSlow", 2, "'#REF!' is not an issue"),
        (f"URL;Priority\n{A};1 200", 2, "not a priority"),
        ("12\nnull", 2, "not an issue"),
        pytest.param("[" * 100_000, 1, "too deep", id="deep"),
        ("Showing 1 of 1 open issue in other/repo\n#12  Crash", 1, "correct --repo"),
        ("PK\x03\x04", 1, "save the sheet as CSV"),
        (json.dumps([{"url": PULL}]), 1, "pull request.*nothing else"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_its_line(text, line, why):
    with pytest.raises(MinerdError, match=f"list, line {line}: .*({why}).*Nothing was added"):
        read(text, REPO)


@pytest.mark.parametrize(
    ("text", "line", "why"),
    [
        (f"{A}\n#7 crash\n{B}", 2, "is a comment; give --repo"),
        (f"Title\tURL\nCrash\t{A}\nA draft about 7\t\nSlow\t{B}", 3, "no issue is named"),
        (f"URL,Estimate\n{A},3\n{B},4\nTotal,7", 4, "no issue is named"),
        (f"Title,URL\nCrash,{A}\nFix,{PULL}\nSlow,{B}", 3, "pull request"),
        (f"Title,URL,Priority\nCrash,{A},P1\nSlow,{B},", 2, "not a number"),
        (f"{REPO}\t12\topen\tCrash\n{REPO}\t13\tclosed\tSlow", 2, "closed"),
        (f"1,{A}\n2,{B}", 1, "no column is read as the priority"),
        (f"- [ ] {A}\n- [ ] 3 more tests\n- [ ] {B}", 2, "no issue is named"),
        (f"- [ ] {A}\n- [ ] I/O 5 times slower\n- [ ] {B}", 2, "no issue is named"),
        (f"- [ ] {A}\n- [ ] Fix {B} by Friday", 2, "middle of the task"),
        (f"- [ ] {A}\n  - see #7\n- [ ] {B}", 2, "may name an issue"),
        (f"- [ ] {A}\n```\n- [ ] {OTHER}\n```\n- [ ] {B}", 3, "may name an issue"),
        (f"Showing 2 of 90 issues\n{REPO}  #12  a  now\n{REPO}  #13  b  now", 1, "only 2 of 90"),
    ],
)
def test_what_is_left_out_or_guessed_is_warned_of(text, line, why):
    found, (warning,) = read(text)
    assert found == BOTH
    assert warning.startswith(f"line {line}: ")
    assert why in warning


@pytest.mark.parametrize("text", ["", "\n,,\n", "# later", "[]", "Title,URL\n", "- [x] #12"])
def test_a_list_with_nothing_to_do_is_no_error(text):
    assert read(text) == read(text, REPO) == ([], [])


numbers = st.integers(1, 2**31 - 1)
titles = st.lists(
    st.sampled_from(
        ["Crash", "7", "404", "#7", OTHER, "a/b", "OPEN", "- [ ]", "URL", "é", *" ,;|\"'#[{\\"]
    ),
    min_size=1,
    max_size=5,
).map("".join)
comments = st.just("") | titles.map(lambda title: f" # {title}")


@settings(max_examples=150)
@given(st.data())
def test_a_list_of_refs_priorities_and_comments_reads_as_it_always_has(data):
    spellings = ["a/b#{}", "a/b {}", "a/b\t#{}", "https://x.y/a/b/pull/{}/files?w=1,2"]
    spellings += ["git@github.com:a/b.git {}", "github.com/a/b/issues/{}#issuecomment-3"]
    lines, expected = [], []
    for number in data.draw(st.lists(numbers, min_size=1, max_size=4)):
        priority = data.draw(st.sampled_from(["", " 0", "\t13", " 2.5", "  .5", " 7.", " 1.000"]))
        ref = data.draw(st.sampled_from(spellings)).format(number)
        lines += [f" {ref}{priority}{data.draw(comments)}", data.draw(comments | st.just("#7 x"))]
        expected.append(f"a/b#{number}" + (f" {float(priority):g}" if priority else ""))
    for content in saved("\n".join(lines)):
        assert read(content)[0] == expected


@settings(max_examples=150)
@given(
    st.lists(st.tuples(numbers, titles), min_size=1, max_size=4),
    st.permutations(["Title", "Issue", "Status"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["{}", "#{}", "acme/w#{}", "https://github.com/acme/w/issues/{}"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_no_title_changes_the_issues_of_a_sheet(issues, names, separator, spelling, quoting):
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, names, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows({"Issue": spelling.format(n), "Title": t, "Status": "Todo"} for n, t in issues)
    assert read(sheet.getvalue(), REPO)[0] == [f"{REPO}#{number}" for number, _ in issues]


@settings(max_examples=100)
@given(st.lists(st.tuples(numbers, titles, titles), min_size=1, max_size=4))
def test_no_title_changes_the_issues_that_gh_lists(issues):
    expected = [f"{REPO}#{number}" for number, _, _ in issues]
    rows = [f"{number}\tOPEN\t{title}\t{labels}\t{WHEN}" for number, title, labels in issues]
    assert read("\n".join(rows), REPO) == (expected, [])
    assert read("\n".join(f"{REPO}\t{row}" for row in rows)) == (expected, [])


pieces = [A, PULL, REPO, "12", "#13", "1,5", "URL", "Priority", "open", "- [ ] ", "sep=", "  "]
pieces += ['{"number":', "null", *'\n\n\n\t,;|"[]{}# \0']


@settings(max_examples=400)
@given(st.lists(st.sampled_from(pieces), max_size=14).map("".join).map(str.encode) | st.binary())
def test_any_bytes_are_refused_or_read_as_valid_issues(data):
    check_list(data)


@pytest.mark.parametrize(
    ("head", "row"),
    [("", "a/b#{} 2"), ("", "{},Crash"), ("Title,Number", "x,{}"), ("", "- [ ] #{}"), ("", "[{}]")],
)
def test_ten_times_the_lines_cost_ten_times_the_calls(head, row):
    def calls(count):
        data = "\n".join([head, *map(row.format, range(1, count + 1))]).encode()
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            items = parse(data, "list", REPO).items
        finally:
            sys.setprofile(None)
        assert len(items) == count
        return len(events)

    assert calls(2000) < 10.5 * calls(200)


def test_the_command(daemon):
    def add(text, *flags):
        return daemon.ctl("queue", "add", "--from", "-", *flags, input=text)

    refused = add("#12 crash on save\n")
    assert (refused.returncode, "standard input, line 1" in refused.stderr) == (2, True)
    assert add(f"{A}\n{B} high\n").returncode == 2
    assert "cannot read" in daemon.fails("queue", "add", "--from", "missing")
    assert add("12\n", "--repo", REPO, "--dry-run").returncode == 0
    assert daemon.entries() == []

    warned = add(f"{A} 5\n#7 crash\n{B}\n", "--priority=1", "--json")
    assert "warning: standard input, line 2" in warned.stderr
    assert [entry["priority"] for entry in json.loads(warned.stdout)["entries"]] == [5, 1]

    (daemon.root / "many").write_text("".join(f"{n}\tOPEN\tx\n" for n in range(1, 4502)))
    result = daemon.ok("queue", "add", "--from", "many", "--repo", REPO, "--if-new")
    assert (len(result["entries"]), result["added"], result["unchanged"]) == (4501, 4499, 2)
