"""Headless Chromium, driven over a pair of pipes. It opens local files, and can resolve no host."""

import fcntl
import json
import os
import select
import shutil
import subprocess

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--no-first-run"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __init__(self, profile):
        (commands, self._write), (self._read, replies) = os.pipe(), os.pipe()
        theirs = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (commands, replies)]
        self._process = subprocess.Popen(
            [
                "bash",
                "-c",
                'exec "$@" 3<&{} 4>&{}'.format(*theirs),
                "-",
                CHROMIUM,
                *FLAGS,
                f"--user-data-dir={profile}",
            ],
            pass_fds=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for end in (commands, replies, *theirs):
            os.close(end)
        self._unread, self._session, self._calls, self.events = b"", None, 0, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        os.write(
            self._write,
            json.dumps(message | ({"sessionId": self._session} if self._session else {})).encode() + b"\0",
        )
        while (reply := self._receive()).get("id") != self._calls:
            pass
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._read], [], [], 180)[0], "Chromium does not answer"
            piece = os.read(self._read, 1 << 20)
            assert piece, "Chromium has ended"
            self._unread += piece
        line, _, self._unread = self._unread.partition(b"\0")
        self.events.append(message := json.loads(line))
        return message

    def open(self, path, width):
        """Load a page with all its sections unfolded. Return its complaints, and what else it asked for."""
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._of("Page.loadEventFired"):
            self._receive()
        self.evaluate(
            "document.querySelectorAll('details').forEach(d => d.open = true); document.body.offsetHeight"
        )
        complaints = self._of("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        asked = [event["request"]["url"] for event in self._of("Network.requestWillBeSent")]
        return complaints, [url for url in asked if url not in (path.as_uri(), "data:,")]

    def _of(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def close(self):
        os.close(self._write)  # Chromium ends with its pipe
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
        os.close(self._read)
