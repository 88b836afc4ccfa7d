"""Headless Chromium, for files and loopback. It resolves no name and has no proxy to reach."""

import shutil
from pathlib import Path

FLAGS = [
    "--headless=new",
    "--no-sandbox",  # which cannot start as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
    "--disable-lcd-text",
]


def skip_reason():
    try:
        import selenium  # noqa: F401
    except ImportError:
        return "the page's tests need python3-selenium"
    return None if shutil.which("chromedriver") else "the page's tests need chromium-driver"


class Browser:
    def __init__(self):
        from selenium import webdriver
        from selenium.webdriver.chrome.service import Service

        options = webdriver.ChromeOptions()
        for flag in FLAGS:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = Service(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(service=service, options=options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.quit()

    def open(self, path, width=1280, height=900, dark=False, script=True):
        from selenium.webdriver.support.wait import WebDriverWait

        self.resize(width, height)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not script})
        corner = {"type": "mouseMoved", "x": 0, "y": 0}  # so that it points at no picture
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", corner)
        self.driver.get(Path(path).resolve().as_uri())
        if script:
            done = "body[data-drawn], #findings + .note"
            WebDriverWait(self.driver, 60, 0.02).until(lambda _: self.all(done))

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        """The first, in the middle of the window and so clear of the bar at its top."""
        element = self.driver.find_element("css selector", selector)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def console(self):
        """What was logged since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]
