import html
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ttbench.history.report import escape

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(st.text("ab1 <>&;#@*_`~|\\[]()!:/.-+=$\n", min_size=1).filter(str.strip))
@example("<script>alert(1)</script>")
@example("![x](http://example.org/x.png) &amp;")
@example("a\\|b | c")
@example("1.")
def test_text_stays_text_in_a_table_and_in_a_list(text):
    for source, tag in [(f"| h |\n| --- |\n| {escape(text)} |", "td"), (f"- {escape(text)}", "li")]:
        shown = re.search(f"<{tag}>(.*)</{tag}>", RENDERER.render(source), re.DOTALL)[1]
        shown = shown.replace("<!---->", "")
        assert "<" not in shown and html.unescape(shown) == " ".join(text.split())


def test_a_mention_or_an_issue_s_number_is_broken_up():
    assert not re.search(r"[@#]\w", escape("@everyone #12"))
