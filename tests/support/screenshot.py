"""Takes a picture of a report.html."""

import argparse

from browser import Browser


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page")
    parser.add_argument("png")
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--height", type=int, help="by default that of the whole page")
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    with Browser() as browser:
        browser.open(options.page, options.width, dark=options.dark)
        whole = browser.driver.execute_script("return document.documentElement.scrollHeight")
        browser.resize(options.width, options.height or whole)
        browser.driver.save_screenshot(options.png)


if __name__ == "__main__":
    main()
