"""Reports in every readable format."""

import io
import re
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from fleet.cli.views.census import census_page
from fleet.cli.views.page import Page, Verbatim, one_line
from fleet.cli.views.page_html import html_page
from fleet.cli.views.page_markdown import escaped, markdown_page
from fleet.cli.views.page_text import TextPage, print_page
from tests.support.censuses import arm, census, failure, load, load_census, on_a_gpu, rate

GITHUB = MarkdownIt().enable(["table", "strikethrough"])
PIECES = "<script> </td> [red] [/] ![a](b) **x** _y_ ` ``` | \\ &amp; # - 1. ~~z~~ :smile: {{7*7}}"
HOSTILE = st.lists(
    st.sampled_from([*PIECES.split(), *" \n\r\t\"'\u202e", "\x1b[2J", "東京"]),
    min_size=1,
    max_size=6,
).map("".join)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.text += data


def as_text(record, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(TextPage(census_page(record)))
    return console.file.getvalue()


def as_markdown(record):
    return Parsed(GITHUB.render(markdown_page(census_page(record))))


def as_html(record):
    return Parsed(html_page(census_page(record)))


@pytest.fixture(params=["text", "markdown", "html"])
def words(request):
    """What a reader of one format sees, with single spaces."""
    read = {
        "text": as_text,
        "markdown": lambda record: as_markdown(record).text,
        "html": lambda record: Parsed(html_page(census_page(record)).replace("><", "> <")).text,
    }[request.param]
    return lambda record: " ".join(read(record).split())


def saying(text):
    """A census in which everything that comes from outside is this text."""
    probes = {"chat": failure("wrong", text), "rate": rate((1, 2)), "load": load((1, 300, 1))}
    probes["command"] = {"status": "pass", "metrics": {text: 1}}
    more = {
        "reason": text,
        "warnings": [text],
        "rate_flags": [text],
        "overrides": {"K": text},
        "model": text,
        **on_a_gpu(100),
    }
    return census(
        host=text,
        hardware={"gpus": [text]},
        arms=[arm(text, text, probes=probes, started_s=0, ended_s=1, **more)],
        dropped=[{"name": text, "reason": text}],
        recommendation={"arm": text, "reason": text},
        restore={"state": "failed", "proof": text, "journal": [text], "repair": text},
        cut_short=text,
    )


def test_a_report_holds_every_part(words):
    shown = words(census())
    for part in (
        "q8-2x128k FITS 2×128k q8_0 passed 22,796 38.4 0.0031",
        "q4-2x280k tight 2×280k q4_0 FAIL fill 23,656",
        "q8-2x128k 5,440 22,700 1,435 22,796",
        "f16-2x128k NO FIT (2×128k) f16 – –",
        "cudaMalloc failed: out of memory",
        "not run: needs 37.1 GiB",
        "38.4 (38.2–38.6) 21.4 at 124,410",
        "q4-2x280k 94% 0.0612 0.0918 15,900",
        "q4-2x280k pass pass pass pass FAIL",
        "production * 350 2,430",
        "production: live traffic",
        "Recommended for 2×128k: q8-2x128k",
        "chat.gguf generated a token",
        "8m32s (forecast 8m, limit 15m, system guard)",
        "stop 3s, arms 7m59s, restore 21s, clean-up 9s",
        "q8-2x128k predicted 16,030 5,440 900 480 22,850 q8-2x128k measured 16,030 5,440 820 399",
    ):
        assert part in shown


@pytest.mark.parametrize(
    ("state", "said"), [("failed", "NOT RESTORED"), ("unknown", "NOT VERIFIED")]
)
def test_a_restore_without_proof_shows_the_journal_and_the_repair(words, state, said):
    restore = {"state": state, "journal": ["exited, status=1"], "repair": "fleet restore --host g"}
    shown = words(census(restore=restore, downtime_s=None, baseline=None, arms=[]))
    assert said in shown and "exited, status=1" in shown and "fleet restore --host g" in shown
    assert re.search("downtime:? unknown", shown)


def test_the_fullest_of_several_gpus_is_named(words):
    devices = [{"device": f"GPU {n}", "free_at_peak_mib": mib} for n, mib in enumerate((9000, 200))]
    assert "a GPU 1 200" in words(census(arms=[arm("a", memory={"devices": devices})]))


def test_no_total_is_measured_where_the_memory_of_others_is_unknown():
    unknown = {"predicted": {"total_mib": 500}, "memory": {"kind": "gpu", "used_mib": 900}}
    shown = as_text(census(arms=[arm("a", **unknown)]))
    assert re.search(r"a +predicted +500", shown) and not re.search(r"a +measured", shown)


@pytest.mark.parametrize("width", [50, 80, 200])
def test_a_terminal_of_any_width_loses_nothing(width):
    huge = {**on_a_gpu(1_400_000), "reason": "y" * 300, "verdict": "tight"}
    shown = as_text(
        census(arms=[arm("Z" * 100, "q8_0/q4_0", 256, 163000, pool=True, **huge)]), width
    )
    shown = shown.partition("\nNext\n")[0]
    assert all(len(line) <= width and line == line.rstrip() for line in shown.splitlines())
    assert (
        shown.count("Z") in range(500, 1500, 100) and shown.count("yy") >= 140 and "…" not in shown
    )
    assert shown.count("1,400,000") == 3


@settings(max_examples=25)
@given(HOSTILE)
@example(PIECES)
def test_text_from_a_host_stays_text(text):
    text = f"a{text}z"
    record, harmless = saying(text), saying("x")
    for parse in (as_markdown, as_html):
        assert parse(record).tags == parse(harmless).tags
        assert parse(record).text.count(one_line(text)) >= 12
    terminal = as_text(record, 400)
    assert one_line(text) in terminal and not re.search("[\x00-\x09\x0b-\x1f\u202e]", terminal)


@given(HOSTILE)
@example("- x")
@example("1. x")
def test_no_beginning_of_a_line_is_markdown(text):
    parsed = Parsed(GITHUB.render(f"{escaped(text)}x"))
    assert (parsed.tags, parsed.text) == ([("p",)], f"{one_line(text).strip()}x\n")


def test_markdown_escapes_an_emoji_but_not_a_time():
    assert escaped("at 10:23:06, :100:") == r"at 10:23:06, \:100:"
    assert escaped("1:100:") == r"1\:100:"


def test_the_html_page_needs_nothing_else_and_draws_to_scale():
    html = html_page(census_page(census()))
    names = {name for tag in Parsed(html).tags for name in tag}
    assert html.isascii() and not names & {"script", "link", "img", "src", "href"}
    assert f'title="weights" style="left:0.0%;width:{100 * 16030.2 / 24135:.2f}%"' in html
    assert f'title="restore" style="left:{100 * (512 - 21) / 512:.1f}%' in html
    assert "Decode, tokens/s" in html and "KL divergence" in html


def test_a_report_opens_with_the_decision_and_its_price_and_ends_with_its_command(words):
    shown = words(load_census())
    opening = shown[shown.rindex("Recommended for") : shown.index("What each other arm changed")]
    for part in (
        "Qwen3-32B-Q4_K_M.gguf on llamacpp, build 9222",
        "Recommended for ttft.p95<2s itl.p95<50ms: eight",
        "PARALLEL=8 KV_CACHE_TYPE=q8_0",
        "has a goodput of 1.60 requests/s, against 0.500 (+220%)",
        "gives a request 16k of context, against 32k",
    ):
        assert opening.count(part) == 1, part
    assert "LLAMA_BIN=/opt/old/llama-server --mlock (build 7700)" in shown
    assert shown.endswith("fleet promote --host gpu1 --run 20261225-080000-000abcd --arm eight")


def test_load_figures_carry_their_depth_and_their_caveats(words):
    shown = words(load_census())
    assert "old * 4 met 0.80 102 0.80 32 0" in shown and "eight 8 660 1,100 1,320" in shown
    assert "512 in and 128 out" in shown and "p50 p95 slowest" in shown and "?" not in shown
    assert "accuracy eight 0.815" in shown


def test_keeping_production_needs_no_command(words):
    kept = {"arm": None, "keep_production": True, "reason": "No arm is better."}
    shown = words(census(recommendation=kept))
    assert "Keep production" in shown and "promote" not in shown


def test_each_arm_is_a_curve_and_the_slo_a_line_on_the_same_scale():
    plot = html_page(census_page(load_census())).split("<svg")[1]
    assert re.findall("<title>(.*?)</title>", plot) == ["production", "eight", "old *"]
    limit = float(re.search(r'class="limit"><line x2="100%" y1="([\d.]+)%"', plot)[1])
    heights = [float(top) for top in re.findall(r'cy="([\d.]+)%"', plot)]
    assert [top > limit for top in heights[:6]] == [True, True, False, True, True, True]


def test_a_line_to_be_copied_is_neither_wrapped_nor_cut(capsys):
    line = "fleet promote " + "--arm long " * 20 + "end"
    print_page(Page("Title", (), (Verbatim("To apply it", [line]),)))
    assert f"  {line}\n" in capsys.readouterr().out


def test_an_encoders_report_has_the_columns_of_its_own_probes():
    drift = {"status": "pass", "cosine": 0.9991, "cosine_min": 0.9972, "top1_agreement": 1}
    arms = [arm("a", probes={"drift": drift})]
    text = as_text(census(task="rerank", baseline=None, arms=arms, recommendation=None))
    assert re.search(r"a +0\.9991 +0\.9972", text)
    assert "Drift from production" not in text
