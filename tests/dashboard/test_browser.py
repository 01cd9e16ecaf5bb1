def test_empty_pages(browser):
    browser.check("overview-empty", "/")
    browser.page.get_by_role("button", name="Sign out").click()
    browser.check("sign-in")
