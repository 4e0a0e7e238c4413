"""Once through the live page and a file in Firefox, driven by its Marionette protocol."""

import json
import os
import shutil
import socket
import subprocess
from base64 import b64decode

import pytest

from graphagent_exporters import write_report
from page_driving import ROWS, eventually, serving, stored
from report_runs import refund, shop

pytestmark = pytest.mark.real

TURNED_OFF = (
    "app.normandy.enabled",
    "app.shield.optoutstudies.enabled",
    "app.update.auto",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.usage.uploadEnabled",
    "dom.push.connection.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "messaging-system.rsexperimentloader.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.proxy.allow_bypass",
    "network.proxy.failover_direct",
    "nimbus.rollouts.enabled",
    "toolkit.telemetry.enabled",
    "toolkit.telemetry.unified",
)


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self.receive()  # its greeting
        self.send("NewSession")

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, answer = self.receive()
        assert error is None
        return answer.get("value") if isinstance(answer, dict) else answer

    def find(self, selector):
        """Waits for it, and for the page to settle."""
        query = {"using": "css selector", "value": f"body[aria-busy=false] {selector}"}
        [element_id] = eventually(lambda: self.send("FindElements", **query))[0].values()
        return element_id

    def text(self, selector):
        return self.send("GetElementText", id=self.find(selector))

    def click(self, selector):
        self.send("ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self.find(selector), text=text)


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("firefox-esr is not on PATH")
    profile = tmp_path / "profile"
    profile.mkdir()
    # Whatever Firefox still sends of its own goes to this socket, where nothing listens.
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        settings = dict.fromkeys(TURNED_OFF, False) | {"marionette.port": 0}
        settings |= {"network.proxy.type": 1, "network.dns.disabled": True, "network.trr.mode": 5}
        settings["services.settings.server"] = f"http://127.0.0.1:{dead_end.getsockname()[1]}/v1"
        for scheme in ("http", "ssl"):
            settings[f"network.proxy.{scheme}"] = "127.0.0.1"
            settings[f"network.proxy.{scheme}_port"] = dead_end.getsockname()[1]
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings.items())
        (profile / "user.js").write_text("".join(lines))
        argv = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
        env = {**os.environ, "HOME": str(tmp_path), "MOZ_CRASHREPORTER_DISABLE": "1"}
        env["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = "1"  # or that setting of its server is ignored
        with subprocess.Popen(argv, env=env) as process:
            try:
                named = profile / "MarionetteActivePort"
                port = int(eventually(lambda: named.exists() and named.read_text()))
                with socket.create_connection(("127.0.0.1", port), 120) as connection:
                    yield Firefox(connection.makefile("rwb"))
            finally:
                process.terminate()


def test_both_pages_work_in_firefox(firefox, tmp_path):
    said = refund()
    runs, folder = [*shop(20), said], tmp_path / "runs"
    folder.mkdir()
    write_report(runs, tmp_path / "report.html")
    with serving(stored(runs, folder)) as live:
        for url in (live, (tmp_path / "report.html").as_uri()):
            firefox.send("Navigate", url=url)
            firefox.find(ROWS)
            firefox.type("#filter", "tenant=shop-1\ue007")  # and Enter
            firefox.find(".chip")
            assert firefox.text("#matches") == "1–2 of 2 runs"
            firefox.click(".chip")
            firefox.click("nav [data-view=compare]")
            assert "slow" in firefox.text("#verdict .note")
            firefox.click("nav [data-view=trends]")
            firefox.find("#trend-plots polyline")
            firefox.click("nav [data-view=flow]")
            assert "→" in firefox.text("#prediction dd")
            firefox.send("Navigate", url=f"{url}#run={said.id}")
            firefox.click("#conversation .origin button")
            assert "Where is order A-1042?" in firefox.text(".pointed")
            assert firefox.text("#problem") == ""
        (tmp_path / "run.png").write_bytes(b64decode(firefox.send("TakeScreenshot", full=True)))
