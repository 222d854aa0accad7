"""The console over plain HTTP, for tests that need no browser."""

import html
import re

import requests


class Visitor(requests.Session):
    def __init__(self, coordinator, token=None):
        super().__init__()
        self.origin, self.home = coordinator.url, f"{coordinator.url}/console/"
        if token:
            self.submit("sign-in", token=token).raise_for_status()

    def csrf(self):
        return re.search(r'name="csrf-token" content="(.*?)"', self.get(f"{self.home}nowhere").text)[1]

    def submit(self, path, **fields):
        return self.post(self.home + path, {"csrf": self.csrf()} | fields)

    def open(self, path, **query):
        return Page(self, self.get(self.home + path, params=query))


class Page:
    def __init__(self, visitor, reply):
        self.visitor, self.status, self.url = visitor, reply.status_code, reply.url
        self.source = reply.text.partition("<main")[2].partition(">")[2]
        self.text = _text_of(self.source)
        found = re.findall(
            r'<(?:a|button) [^>]*?(?:href|formaction)="(.*?)"[^>]*>(.*?)</(?:a|button)>', self.source, re.S
        )
        self.links = [(_text_of(label), html.unescape(address)) for address, label in found]

    @property
    def actions(self):
        return [label for label, address in self.links if "/actions/" in address]

    def follow(self, label):
        address = next(address for text, address in self.links if text == label)
        return Page(self.visitor, self.visitor.get(self.visitor.origin + address))

    def send(self, **typed):
        """Submits the page's last form, which is the confirmation if it shows a preview."""
        form = self.source.rpartition("<form")[2]
        inputs = re.findall(r'<input [^>]*?name="(\w+)" value="(.*?)"', form, re.S)
        fields = [(name, html.unescape(value)) for name, value in inputs if name not in typed]
        address = self.visitor.origin + re.search(r'action="(.*?)"', form)[1]
        return Page(self.visitor, self.visitor.post(address, [*fields, *typed.items()]))


def _text_of(source):
    return " ".join(html.unescape(re.sub(r"</?(?:bdi|span|code|time)\b[^>]*>|<[^>]*(>)", _gap, source)).split())


def _gap(tag):
    return " " if tag[1] else ""
