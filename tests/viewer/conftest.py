from tests.browser import browser, page  # noqa: F401
from tests.viewer.pages import show, story  # noqa: F401
