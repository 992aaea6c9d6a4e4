import base64

import duckdb

from tests.support import tiny_project

AWKWARD = "</script><!-- <img src=x onerror=alert(1)> needle"
PIXEL = base64.b64decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=")
YAML = f"""version: 2
models:
  - name: orders
    description: "{AWKWARD}"
    columns:
      - name: id
        description: "![diagram](assets/pixel.gif)"
        tests: [unique]
"""
PROJECT = {
    "models/orders.sql": "select 1::smallint as id, {{ 40 + 2 }} as answer -- </script>\n",
    "models/orders.yml": YAML,
    "assets/pixel.gif": PIXEL,
    "ciguard.yml": "defer: prod\n",
}
WRITER = "{% do run_query('create table analytics.leak as select 1') %}select 1 as id"


def built_project(make_repo):
    repo = make_repo(tiny_project(PROJECT))
    repo.append("dbt_project.yml", "asset-paths: [assets]\n")
    return repo


def expect_a_working_site(open_page, path):
    page = open_page(path, "#!/model/model.shop.orders")
    page.get_by_text("smallint").first.wait_for()
    assert AWKWARD in page.inner_text("body")
    assert page.locator("img[alt=diagram]").first.evaluate("image => image.naturalWidth") == 1
    page.get_by_text("Compiled", exact=True).click()
    assert "42 as answer -- </script>" in page.inner_text("body")
    page.click("a.btn-info.btn-pill")
    page.locator("canvas").first.wait_for()
    page.fill("#search", "needle")
    page.locator(".search-result-match").first.wait_for()
    assert page.locator("img[src=x]").count() == 0


def expect_it_to_fit_a_phone(open_page, path):
    page = open_page(path, "#!/overview", screen={"width": 390, "height": 664})
    page.reload()
    page.click("#menu-switch")
    menu = page.locator(".app-menu")
    for name in ("shop", "models", "orders"):
        menu.get_by_text(name, exact=True).filter(visible=True).first.click()
    page.get_by_text("smallint").first.wait_for()
    for part in ("#search", ".app-content h1", ".nav-tabs", "column-details td:nth-child(3)"):
        frame = page.locator(f"{part}:visible").first.bounding_box()
        assert 0 <= frame["x"] < frame["x"] + frame["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert "maximum-scale" not in page.get_attribute("meta[name=viewport]", "content")


def test_the_site_opens_from_disk_with_productions_catalog(make_repo, open_page, tmp_path):
    repo = built_project(make_repo)
    repo.dbt("run", "--target", "prod")
    repo.write("models/writer.sql", WRITER)
    before = repo.status()

    run = repo.ciguard("site", "--output", tmp_path / "site", env={"DBT_ENV_CUSTOM_ENV_X": "mine"})

    assert run.status == 0, run
    assert "Not built on `prod`, so without column types: writer." in run.stdout
    assert "Without compiled SQL" in run.stdout
    assert repo.status() == before
    with duckdb.connect(repo / "shop.duckdb") as database:
        tables = database.sql("select table_schema, table_name from information_schema.tables")
        assert tables.fetchall() == [("analytics", "orders")]
    text = (tmp_path / "site" / "index.html").read_text("utf-8")
    assert str(repo.root) not in text
    assert '"mine"' not in text
    expect_a_working_site(open_page, tmp_path / "site" / "index.html")
    expect_it_to_fit_a_phone(open_page, tmp_path / "site" / "index.html")


def test_an_unreadable_defer_gives_way_to_the_target(make_repo):
    repo = built_project(make_repo)
    repo.edit("profiles.yml", "shop.duckdb, schema: analytics", "prod.duckdb, schema: analytics")
    run = repo.ciguard("site")
    assert run.status == 0 and "with the catalog of `dev`" in run.stdout, run
    assert "cannot be read: its file prod.duckdb does not exist" in run.stdout
    assert not (repo / "prod.duckdb").exists()


def test_a_warehouse_that_is_down_leaves_the_old_site(make_repo, postgres):
    repo = make_repo(tiny_project({"models/orders.sql": "select 1", "site.html": "old"}))
    target = {**postgres.target("dev"), "dbname": "absent"}
    repo.write("profiles.yml", f"shop: {{target: dev, outputs: {{dev: {target}}}}}")
    run = repo.ciguard("site", "--output", "site.html")
    assert (run.status, repo.read("site.html")) == (2, "old"), run
    assert "cannot be reached" in run.output
