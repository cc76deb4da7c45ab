"""The page as a whole: how it is served, its key, and its use by keyboard, in the dark and on a phone."""

import re
from importlib.resources import files

from playwright.sync_api import expect

from tests.gateway.served.scripted import CUT, HANG, Forced, ScriptedWorker
from tests.playground.conftest import KEY
from tests.support.processes import Process

# The lowest contrast of any text with the nearest background behind it, by WCAG's formula.
LOWEST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = channels(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const ratios = [...document.body.querySelectorAll("*")].filter((n) => hasText(n) && n.checkVisibility()).map((n) => {
    const pair = [light(channels(getComputedStyle(n).color)), light(behind(n))];
    return Math.max(...pair) / Math.min(...pair);
  });
  return Math.min(...ratios);
}"""


def background(playground):
    return playground.page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_the_page_needs_no_key_and_the_api_still_does(gateway):
    page = gateway.http.get("/")
    assert (page.status_code, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert gateway.http.get("/", headers={"if-none-match": page.headers["etag"]}).status_code == 304

    assert gateway.http.post("/", json={"inputs": "Hello"}).status_code == 401
    for path in ["/v1/models", "/playground/missing.js", "/playground/%2e%2e/routes.py"]:
        assert gateway.http.get(path).status_code == 401
    assert (
        gateway.http.get("/playground/%2e%2e/routes.py", headers={"authorization": f"Bearer {KEY}"}).status_code == 404
    )


def test_behind_a_path_prefix_it_loads_every_file_and_nothing_else(blank, gateway, script):
    asked = []

    def proxy(route):
        asked.append(route.request.url)
        route.fulfill(response=route.fetch(url=route.request.url.replace("/team/llm", "")))

    blank.page.route(f"{gateway.url}/team/llm**", proxy)
    blank.page.route(f"{gateway.url}/team/llm/**", proxy)
    blank.page.goto(f"{gateway.url}/team/llm", wait_until="commit")
    blank.page.wait_for_url(f"{gateway.url}/team/llm/")
    blank.key.fill(KEY)
    expect(blank.model).to_have_value("smol")
    blank.choose("Text")
    script.write("Hello.")
    assert blank.ask("Hi.") == "Done"

    loaded = blank.page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(f"{gateway.url}/team/llm/") for url in loaded)
    shipped = {file.name for file in files("mortise_gateway.playground").joinpath("static").iterdir()}
    assert {url.rpartition("/")[2] for url in asked if "/playground/" in url} == shipped - {"index.html"}


def test_the_key_is_asked_for_and_kept_for_the_tab_alone(blank, gateway):
    blank.page.goto(gateway.url)
    expect(blank.notice).to_have_text("This server needs an API key. Enter it above.")
    expect(blank.key).to_be_focused()
    blank.key.fill("sk-wrong")
    expect(blank.notice).to_contain_text("not valid")
    blank.key.fill("sk-“quoted”")
    expect(blank.notice).to_contain_text("a character that no key has")
    assert blank.ask("Hi.") == "Key refused"

    blank.key.fill(f" {KEY} ")
    expect(blank.verdict).to_contain_text("Compiles")
    expect(blank.notice).to_be_empty()
    blank.choose("Regex", "a+b")
    blank.page.reload()
    expect(blank.model).to_have_value("smol")
    expect(blank.editor).to_have_value("a+b")
    assert KEY not in blank.page.evaluate("JSON.stringify(localStorage) + document.cookie + location")


def test_a_server_that_dies_in_mid_reply_and_comes_back(blank, script, start_gateway):
    with ScriptedWorker(script) as worker, start_gateway("--worker", f"smol={worker.address}") as first:
        blank.open(first.url).choose("Text")
        script.write(["Once upon", HANG], "The end.")
        blank.send("A story.")
        expect(blank.output).to_have_text("Once upon")
        first.popen.kill()
        assert blank.outcome(0) == "Failed"
        expect(blank.reply).to_contain_text("The connection broke before the reply ended.")
        expect(blank.notice).to_have_text("The server does not answer.")

        with Process(*first.popen.args) as second:
            expect(blank.notice).to_be_empty()
            blank.button("Try again").click()
            expect(blank.output).to_have_text("The end.")
            assert "Traceback" not in second.output


def test_all_of_it_works_by_keyboard(playground, script):
    page, keyboard = playground.page, playground.page.keyboard
    page.get_by_role("radio", name="Text").focus()
    keyboard.press("ArrowLeft")
    expect(page.get_by_role("radio", name="Tools")).to_be_checked()
    keyboard.press("Tab")
    expect(page.get_by_role("textbox", name="Tools")).to_be_focused()
    tools = playground.editor.input_value()
    keyboard.press("Tab")
    expect(playground.editor).not_to_be_focused()
    expect(playground.editor).to_have_value(tools)

    playground.button("Skip to the message").press("Enter")
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo", "unit": "celsius"}}\n</tool_call>'
    script.write(call, ["It is", HANG])
    keyboard.type("Oslo?")
    keyboard.press("Shift+Enter")
    keyboard.type("Now.\n")
    expect(page.get_by_label("Result of get_weather")).to_be_focused()
    expect(playground.announcer).to_have_text("Valid. Calls get_weather.")
    keyboard.type("4\n")
    expect(playground.output).to_have_text("It is")
    expect(playground.message).to_be_focused()
    keyboard.press("Escape")
    assert playground.outcome(1) == "Stopped"
    assert "Oslo?\nNow." in script.text(script.requests[0].prompt_tokens)

    unnamed = re.findall(
        r"- (?:button|textbox|combobox|checkbox|radio)(?::|$| \[)", page.locator("body").aria_snapshot(), re.M
    )
    assert not unnamed


def test_text_can_be_read_in_either_theme(playground, script):
    def look(scheme):
        playground.page.emulate_media(color_scheme=scheme)
        assert playground.page.evaluate(LOWEST_CONTRAST) >= 4.5
        return background(playground)

    playground.choose("Schema", '{"type": "array", "maxItems": 9}')
    expect(playground.verdict).to_contain_text("Compiles")
    light, dark = look("light"), look("dark")
    assert light != dark
    script.write([Forced("["), "1]"], "{", ["[", CUT])
    assert [playground.ask("A list.") for _ in range(3)] == ["Valid", "Not valid", "Cut off"]
    assert (look("light"), look("dark")) == (light, dark)

    playground.button("Dark theme").click()
    playground.page.reload()
    expect(playground.button("Dark theme")).to_have_attribute("aria-pressed", "false")
    assert background(playground) == light


def test_nothing_overflows_a_phone_and_the_reply_is_in_view(playground, script):
    playground.page.set_viewport_size({"width": 320, "height": 640})
    playground.choose("Regex", f"[a-z]+|{'y' * 200}")
    script.write("z" * 200)
    assert playground.ask("x" * 200) == "Valid"
    assert playground.page.evaluate("document.documentElement.scrollWidth") == 320
    expect(playground.reply.locator(".figures")).to_be_in_viewport(ratio=1)
    expect(playground.button("Send")).to_be_in_viewport(ratio=1)
