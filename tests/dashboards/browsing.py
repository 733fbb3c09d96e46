"""A browser's tab that notes every error, and what the tests ask of a page."""

import html
import json
import re
from urllib.parse import urlsplit

import httpx
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from service.samples import LOOPBACK

expect.set_options(timeout=60_000)

MARKUP = '"><a href="/x">&amp;</a></script><img src=x onerror=alert(1)>'


class Tab:
    def __init__(self, page):
        self.page, self.errors, self.strays = page, [], []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", self._note_stray)

    def _note_stray(self, request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            self.strays.append(request.url)

    def expect_status(self, status):
        """Chromium logs an error for each page that is a refusal."""
        (logged,) = self.errors
        assert f"status of {status}" in logged
        self.errors.clear()

    def follow(self, name, role="link"):
        with self.page.expect_navigation():
            self.page.get_by_role(role, name=name).first.click()

    def double_click(self, name):
        """The second click comes when the service has dealt with the first, and the browser has no answer yet."""
        held, page = [], self.page

        def hold_first(route):
            if held or route.request.method != "POST":
                return route.continue_()
            headers = route.request.all_headers()
            held.append(httpx.post(route.request.url, content=route.request.post_data, headers=headers, **LOOPBACK))
            return route.fulfill(status=204)  # which leaves the page as it is

        page.route("**", hold_first)
        button = page.get_by_role("button", name=name).first
        with page.expect_response(lambda response: response.status == 204):
            button.click()
        with page.expect_navigation():
            button.click()
        page.unroute("**")
        assert held[0].status_code == 303
        expect(page.get_by_role("alert")).to_have_count(0)

    def chart(self, title):
        figure = self.page.locator("figure", has=self.page.get_by_text(title, exact=True))
        figure.scroll_into_view_if_needed()
        expect(figure.locator(".cartesianlayer .subplot").first).to_be_attached()
        return figure

    def click_point(self, point):
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        with self.page.expect_navigation():
            self.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def cases(self):
        return self.page.locator("td.case > :first-child").all_text_contents()

    def check_accessibility(self):
        found = Axe().run(self.page).response["violations"]
        grave = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(self.page.url, each["id"], each["nodes"][0]["html"]) for each in grave] == []

    def check_width(self):
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), self.page.url


def text_of(page):
    visible = re.sub(r"(?s)<(script|style|template).*?</\1>|</?(wbr|a|code|strong)\b[^>]*>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", visible)).split())


def case_ids(page):
    return [text_of(cell) for cell in re.findall(r'<td class="case">(<a .*?</a>|<code>.*?</code>)', page)]


def figures(page):
    """Each chart's figure, by its title."""
    found = re.findall(r'(?s)<figcaption><strong>(.*?)</strong>.*?<script type="application/json">(.*?)</script>', page)
    return {html.unescape(title): json.loads(figure) for title, figure in found}


def link_to(page, text):
    """The address of the first link that says this."""
    links = re.findall(r'(?s)<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page)
    return next(html.unescape(address) for address, label in links if text in text_of(label))


def form_of(page, ending):
    """The address of the first form that is sent to one with this ending, and what its inputs hold."""
    action, form = re.search(f'(?s)action="([^"]*{ending})">(.*?)</form>', page).groups()
    inputs = [dict(re.findall(r'(\w+)(?:="(.*?)")?', each)) for each in re.findall("<input (.*?)>", form)]
    sent = [each for each in inputs if each.get("type") != "checkbox" or "checked" in each]
    return action, {each["name"]: html.unescape(each.get("value", "on" if "checked" in each else "")) for each in sent}
