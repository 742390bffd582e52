"""A headless Chromium that only opens local files, and tells what a page logged and requested."""

import json
import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1500,1000",
]


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, fragment=""):
        self.driver.get("about:blank")
        self.complaints(), self.requests()
        self.driver.get(path.as_uri() + fragment)

    def one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def each(self, selector, expression):
        """A JavaScript expression in `x`, for each element that matches."""
        return self.run(
            f"return [...document.querySelectorAll(arguments[0])].map(x => {expression})", selector
        )

    def texts(self, selector):
        return self.each(selector, "x.textContent")

    def keys(self, selector):
        return self.each(selector, "x.dataset.key")

    def complaints(self):
        """The console's messages since the last time."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The addresses asked for since the last time."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        return [x["params"]["request"]["url"] for x in events if x["method"] == "Network.requestWillBeSent"]


@contextmanager
def chromium(profile):
    # With both paths given, Selenium doesn't look for a browser to download.
    binary, driver_binary = shutil.which("chromium"), shutil.which("chromedriver")
    assert binary and driver_binary, "this test needs chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    is_root = os.geteuid() == 0
    for flag in [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_binary)) as driver:
        yield Browser(driver)
