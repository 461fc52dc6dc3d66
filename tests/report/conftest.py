import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from xai_rebel.files.saving import load

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)


@pytest.fixture(scope="session")
def saved():
    return lambda kind: load(Path(__file__).parents[1] / "files" / "format1" / f"{kind}.rebel")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    opened = Browser(program, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


class Browser:
    """Drives Chromium through a pipe, by its DevTools protocol."""

    def __init__(self, program, profile):
        flags = FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0)
        # It listens on descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
        command = [*shell, program, *flags, f"--user-data-dir={profile}"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers, self._unread, self._session, self._events = count(), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")

    def close(self):
        self._session = {}
        self._send("Browser.close", {})
        self._process.communicate(timeout=60)

    def call(self, method, **parameters):
        number = self._send(method, parameters)
        while (message := self._receive()).get("id") != number:
            self._events.append(message.get("method"))
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1366, media="screen"):
        size = {"width": width, "height": 768, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setEmulatedMedia", media=media)
        self._events.clear()
        self.call("Page.navigate", url=path.as_uri())
        self.await_page()

    def await_page(self):
        while "Page.loadEventFired" not in self._events:
            self._events.append(self._receive().get("method"))
        self._events.clear()

    def value(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, script="e.innerText"):
        """The script's value for each visible element `e`."""
        return self.value(f"{_visible(selector)}.map(e => {script})")

    def click(self, selector, text):
        self.value(f"{_visible(selector)}[{self.each(selector).index(text)}].click()")

    @property
    def text(self):
        return self.value("document.body.innerText")

    def _send(self, method, parameters):
        message = {"id": next(self._numbers), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(message | self._session).encode() + b"\0")
        self._process.stdin.flush()
        return message["id"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1(1 << 20)
            assert chunk, "The browser has stopped."
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


def _visible(selector):
    return (
        f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
    )
