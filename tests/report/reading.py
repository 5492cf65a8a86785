import html
import re


def words(page):
    source = page if isinstance(page, str) else page.read_text(encoding="utf-8")
    tagless = re.sub(r"<style>.*?</style>|<[^>]*>", " ", source, flags=re.DOTALL)
    return " ".join(html.unescape(tagless).split())
