import re
from urllib.parse import quote

import numpy as np
from playwright.sync_api import expect

from tests.parts import defect, encoded, plate, write
from tests.service.harness import ADMIN_KEY, zipped
from tests.station.line import BAD, Watch

MARKUP = "<img src=x onerror=alert(1)><b>"


def sign_in(page, key=ADMIN_KEY, at="/"):
    page.goto(at)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name).click()


def visit(page, name):
    """Leaves a page, having checked that it ran no name as markup and fits the screen."""
    assert page.locator("b, img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page).to_have_title(re.compile(name))


def shows(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def figure(page, name):
    return page.locator(".stat", has=page.get_by_text(name, exact=True)).locator("strong")


def drop(page, *paths):
    """As a file manager does, so that folders are walked."""
    zone = page.locator(".drop")
    zone.scroll_into_view_if_needed()
    box, session = zone.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data})


def upload_and_correct(page, client, folder):
    for seed in range(30):
        write(folder / "good" / f"{seed}.png", plate(seed))
    for seed in range(100, 105):
        write(folder / "spot" / f"{seed}.png", defect(seed)[0])
    write(folder / "good" / f"é{MARKUP}.png", defect(105)[0])
    write(folder / "good" / f"cut{MARKUP}.png", encoded(plate(0))[:200])
    drop(page, folder)
    expect(page.get_by_role("heading", level=1)).to_have_text(folder.name)
    expect(page.locator(".stat strong")).to_have_text(["31", "5", "1"])
    expect(page.get_by_role("row", name=f"good/cut{MARKUP}.png")).to_contain_text("truncated")
    page.locator(".tile").first.scroll_into_view_if_needed()
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 96)

    page.get_by_label(f"Select good/é{MARKUP}.png").check()
    page.get_by_label("Kind of defect").fill("Spot")
    press(page, "Mark defective")
    expect(page.locator(".stat strong")).to_have_text(["30", "6", "1"])
    (dataset,) = client.datasets()
    (corrected,) = (each for each in client.images(dataset.id) if each.source != "upload")
    assert (corrected.label, corrected.source, corrected.key_name) == ("spot", "correction", "deployment")
    return dataset.id


def start_training(page):
    page.get_by_label("Model name").fill("plates")
    page.get_by_text("More settings").click()
    page.get_by_label("as JSON").fill(
        '{"image_size": 96, "epochs": 2, "training.batch_size": 2, "turns": "none", "false_alarm_rate": 0.2,'
        ' "views.patch.bank_size": 200, "boundary.tol": 0.01}'
    )
    press(page, "Start training")


def cancel_then_train(page, client, holds):
    page.get_by_label("Model name").fill(MARKUP)
    press(page, "Start training")
    shows(page, f"“{MARKUP}” cannot be a model's name")

    (holds / "fetching images").touch()
    start_training(page)
    expect(page.locator(".phases .current")).to_contain_text("fetching images")
    press(page, "Cancel job")
    shows(page, "The job was cancelled")
    assert [job.state for job in client.jobs()] == ["cancelled"]

    (holds / "fetching images").rename(holds / "saving")
    page.get_by_role("link", name="Back to the dataset").click()
    start_training(page)
    expect(page.locator(".phases")).to_contain_text("epoch 2: training")
    expect(
        page.get_by_role("img", name=re.compile(r"^AUROC on validation images: [\d.]+, [\d.]+, [\d.]+$"))
    ).to_be_visible()
    assert next(client.jobs()).state == "running"
    (holds / "saving").unlink()
    shows(page, "Version 1 is in production")


def inspect(page, client, folder):
    page.get_by_role("link", name="Inspect images").click()
    press(page, "Keep images")
    shows(page, "Images are kept from now on")
    page.get_by_label("Part id").fill(f"A-17 {MARKUP}")
    drop(page, write(folder / f"{MARKUP}.png", defect(200, side=24)[0]), write(folder / "notes.png", b"text"))
    result, unreadable = page.locator(".result").nth(0), page.locator(".result").nth(1)
    expect(unreadable.locator(".badge")).to_contain_text("Unreadable")
    expect(result.locator(".badge")).to_contain_text("Defective")
    expect(result.get_by_role("heading", level=2)).to_have_text(f"{MARKUP}.png")
    (expected,) = client.score("plates", folder / f"{MARKUP}.png", why=3, record=False).results
    expect(result).to_contain_text(f"Score {expected.score:.2f} against a threshold of {expected.threshold:.2f}")
    expect(result.locator(".regions")).to_contain_text("at ({}, {})".format(*expected.regions[0].box[:2]))
    result.locator(".nearest").scroll_into_view_if_needed()
    expect(result.locator("img")).to_have_count(5)
    assert [each.get_attribute("alt") for each in result.locator(".nearest img").all()] == [
        n.file for n in expected.nearest
    ]

    visit(page, "History")
    line = [encoded(plate(seed)) for seed in range(300, 304)] + [encoded(defect(seed)[0]) for seed in range(304, 307)]
    client.score("plates", line, part_id=[f"{'good' if n < 4 else 'spot'}-{n}" for n in range(7)])
    page.get_by_label("Part id or file name").fill("GOOD-")
    expect(page.locator("tbody tr")).to_have_count(4)
    page.get_by_label("Part id or file name").fill("a-17 <")
    expect(page.locator("tbody tr strong")).to_have_text([f"A-17 {MARKUP}"] * 2)


def review_and_retrain(page, client, dataset):
    waiting = sorted(client.scores("plates", review="waiting"), key=lambda each: abs(each.score - each.threshold))
    assert len(waiting) == 8

    def answer(entry, key):
        expect(page.locator(".review h2")).to_have_text(entry.part_id)
        expect(page.locator(".review img")).to_have_count(2)
        page.keyboard.press(key)

    visit(page, "Review")
    keys = ["g" if entry.part_id.startswith("good") else "d" for entry in waiting]
    answer(waiting[0], "d" if keys[0] == "g" else "g")  # a slip, which is then put right
    answer(waiting[1], "ArrowLeft")
    for entry, key in zip(waiting, keys, strict=True):
        answer(entry, key)
    shows(page, "That was the last one")
    joined = [each.label for each in client.images(dataset) if each.source == "queue"]
    assert joined == ["normal" if key == "g" else "anomalous" for key in keys]

    press(page, "Retrain and compare")
    shows(page, "On 1 good and 1 defective image that neither was trained on")
    shows(page, "2 of the 2 images came from the review queue")
    counts = client.version("plates", 2).counts
    assert (counts["normal"], counts["anomalous"]) == (30 + 3, 6 + 3)
    assert client.model("plates").aliases == {"production": 1}
    press(page, "Promote version 2")
    shows(page, "Version 2 is in production")
    assert client.model("plates").aliases == {"production": 2}


def decide(page, client, folder):
    visit(page, "Decide")
    held, handle = client.calibration("plates", 2), page.get_by_role("slider", name="Threshold")
    expect(figure(page, "Threshold")).to_be_visible()
    before = float(handle.get_attribute("aria-valuenow"))
    assert before == client.version("plates", 2).threshold
    page.get_by_role("slider", name="Review from").press("PageDown")
    review = float(page.get_by_role("slider", name="Review from").get_attribute("aria-valuenow"))
    handle.locator("text").hover()
    page.mouse.down()
    page.mouse.move(760, 300, steps=3)
    page.mouse.up()
    dragged = float(handle.get_attribute("aria-valuenow"))
    assert dragged > max(held.normal) >= before > review
    expect(figure(page, "False alarms")).to_have_text(f"{1 / (len(held.normal) + 1):.1%}")
    expect(figure(page, "Defects missed")).to_have_text(f"{np.mean(np.array(held.anomalous) <= review):.1%}")
    press(page, "Save as a new version")
    shows(page, "Saved as version 3")
    saved = client.version("plates", 3)
    assert (saved.threshold, saved.based_on) == (dragged, 2)
    assert held.normal[-int(saved.config["review_rate"] * (len(held.normal) + 1) + 1e-9)] == review

    press(page, "Roll back")
    shows(page, "Rolled back to version 1")
    assert client.model("plates").aliases == {"production": 1}

    # One trained image is as it was, and another is saved in a new format. Neither may count.
    good = [write(folder / "good" / f"{seed}.png", plate(seed)) for seed in range(400, 406)]
    bad = [write(folder / "spot" / f"{seed}.png", defect(seed, shade=165)[0]) for seed in range(406, 412)]
    known = next(
        each.name for each in client.images(saved.dataset, label="normal") if each.name not in str(saved.suspects)
    )
    write(folder / "good" / "copy.bmp", encoded(plate(int(known[5:-4])), "BMP"))
    write(folder / "spot" / "old.png", defect(100)[0])
    client.upload(folder, name="later")
    page.reload()
    page.get_by_label("On the dataset").select_option(label="later")
    press(page, "Compare")
    shows(page, "On 6 good and 6 defective images that neither was trained on")
    comparison = next(client.jobs(model="plates")).comparison
    for number, figures in (3, comparison.version), (1, comparison.against):
        results = client.score(f"plates@{number}", good + bad, record=False).results
        wins = [defective.score > normal.score for defective in results[6:] for normal in results[:6]]
        flagged = [result.verdict == "anomalous" for result in results]
        assert (figures.false_alarms, figures.misses) == (sum(flagged[:6]), 6 - sum(flagged[6:]))
        expect(page.get_by_role("row", name=f"Version {number}")).to_contain_text(f"{np.mean(wins):.3f}")

    visit(page, "Decide")
    page.get_by_label("Fresh good images from the line").select_option(label="later")
    press(page, "Calibrate again")
    shows(page, "Saved as version 4")
    fresh = sorted(each.score for each in client.score("plates@1", good, record=False).results)
    np.testing.assert_allclose(client.calibration("plates", 4).normal, fresh, atol=1e-3)


def teach(page, client):
    rejected = encoded(defect(600, side=20, shade=0)[0])
    assert client.score("plates", rejected, part_id="labelled").results[0].verdict == "anomalous"
    client.review("plates", next(client.scores("plates", part_id="labelled")).id, "normal")
    visit(page, "Review")
    press(page, "Teach it the mistakes")
    shows(page, re.compile(r"Saved as version 5. The update corrected [1-9] good"))
    press(page, "Promote version 5")
    shows(page, "Version 5 is now in production")
    assert client.score("plates", rejected, record=False).results[0].verdict == "normal"
    visit(page, "Decide")
    shows(page, "Version 1, updated")


def test_the_whole_loop_from_an_empty_service(page, server, holds, tmp_path):
    sign_in(page)
    visit(page, "Inspect")
    shows(page, "There is no model yet")
    page.get_by_role("link", name="Train a model").click()
    dataset = upload_and_correct(page, server.client, tmp_path / f"plates {MARKUP}")
    cancel_then_train(page, server.client, holds)
    inspect(page, server.client, tmp_path / "line")
    review_and_retrain(page, server.client, dataset)
    decide(page, server.client, tmp_path / "later")

    visit(page, "Watch")
    shows(page, "Too few results so far")
    expect(figure(page, "Images scored")).to_have_text("8")
    server.client.score("plates", [encoded(plate(seed) // 3) for seed in range(500, 550)])
    page.reload()
    shows(page, "Drift alarm")
    shows(page, "Exposure has moved: check the lamp")
    expect(page.locator(".stat", has_text="Colour")).to_contain_text("Steady")
    teach(page, server.client)
    visit(page, "Train")


def test_a_dataset_of_5000_images_costs_the_browser_one_page(page, server):
    small = encoded(plate(0, (16, 16)))
    content = zipped(
        {f"{'spot' if n == 4999 else 'good'}/{n:04}.png": small if n < 4999 else encoded(plate(1)) for n in range(5000)}
    )
    sign_in(page, at="/#/train")
    page.get_by_label("Choose a ZIP or images").set_input_files({"name": "many.zip", "mimeType": "", "buffer": content})
    shows(page, "1\u201348 of 5,000")
    press(page, "Next")
    shows(page, "0048.png")
    press(page, "Defective")
    expect(page.locator(".tile .name")).to_have_text(["4999.png"])
    expect(page.locator(".tile img")).to_have_js_property("naturalWidth", 96)
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert sum("/picture" in url for url in page.requests_made) <= 2 * 48 + 1


def test_a_lone_folder_that_is_added_takes_its_name_as_its_label(page, server, tmp_path):
    dataset = server.upload({"good/0.png": encoded(plate(0))}).json()["id"]
    sign_in(page, at=f"/#/dataset/{dataset}")
    press(page, "Add images")
    page.get_by_label("Choose a folder").set_input_files(write(tmp_path / "dent" / "1.png", plate(1)).parent)
    shows(page, "Added 1 image")
    assert [each.label for each in server.client.images(dataset)] == ["normal", "dent"]


def test_drawn_areas_reach_the_job_in_pixels_of_the_original(page, server):
    frames = {f"good/{seed}.png": encoded(plate(seed, (100, 200)).repeat(10, 0).repeat(10, 1)) for seed in range(5)}
    sign_in(page, at=f"/#/dataset/{server.upload(frames).json()['id']}")
    press(page, "Choose what to inspect")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 1600)
    box = page.locator(".areas").bounding_box()
    scale = min(box["width"] / 2000, box["height"] / 1000)

    def drag(*corners):
        for (x, y), button in zip(corners, (page.mouse.down, page.mouse.up), strict=True):
            middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            page.mouse.move(middle[0] + (x - 1000) * scale, middle[1] + (y - 500) * scale, steps=2)
            button()

    drag((100, 100), (300, 300))
    drag((1500, 1100), (600, 200))  # it replaces the first, and stops at the image's edge
    press(page, "Ignore this")
    press(page, "Add a box")
    page.get_by_role("group", name="Ignored").get_by_label("Right").fill("700")
    press(page, "Close")
    shows(page, "pixels is inspected, less 1 ignored area")
    press(page, "Start training")
    press(page, "Cancel job")
    config = next(server.client.jobs()).config
    assert np.abs(np.subtract(config["roi"], [600, 200, 1500, 1000])).max() <= 4
    assert config["ignore_boxes"] == [[500, 250, 700, 750]] and config["pose_image"] == "good/0.png"


def test_refusals_say_what_to_do_next(page, server):
    page.provoked = "Failed to load resource"
    sign_in(page, "wrong", at=f"/#/decide/{quote(MARKUP)}")
    shows(page, "That key is unknown or has been revoked")
    key = server.client.create_key("camera", ["score"])
    sign_in(page, key.secret, at=f"/#/decide/{quote(MARKUP)}")
    expect(page.get_by_role("alert")).to_contain_text(f"There is no model '{MARKUP}'")
    visit(page, "Train")
    shows(page, "It needs the scope train")

    page.context.set_offline(True)
    page.get_by_role("link", name="Inspect").click()
    shows(page, "The service cannot be reached")
    page.context.set_offline(False)
    server.client.revoke_key(key.id)
    press(page, "Try again")
    shows(page, "That key is unknown or has been revoked")


def test_the_reference_needs_no_other_host(page):
    page.set_extra_http_headers({"X-API-Key": ADMIN_KEY})
    page.goto("/docs")
    shows(page, "Submit Job")


def test_stations_are_shown_live(page, server, saved, tmp_path):
    server.client.import_model("on-the-line", saved)
    (hot := tmp_path / "hot").mkdir()
    page.add_init_script(f"sessionStorage.setItem('dlmsvdd key', '{ADMIN_KEY}')")
    page.goto("/#/stations")
    expect(page.get_by_text("No station has reported yet")).to_be_visible()
    variables = {"DLMSVDD_URL": server.url, "DLMSVDD_API_KEY": server.client.create_key("line", ["station"]).secret}
    with Watch(tmp_path, "on-the-line", hot, "--name", "<i>Press</i> 1", environment=variables):
        card = page.locator(".station", has_text="<i>Press</i> 1")
        expect(card).to_contain_text("Running")
        write(hot / "part 1.png", BAD)
        expect(card.get_by_alt_text("The last frame")).to_be_visible()
        expect(card.locator(".stat", has_text="Defective")).to_have_text("Defective1")
        expect(card.locator(".badge", has_text="Defective")).to_be_visible()
        page.set_viewport_size({"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        hot.rename(tmp_path / "away")
        expect(card).to_contain_text("cannot be read")
    expect(card).to_contain_text("Offline")
    card.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("No station has reported yet")).to_be_visible()
