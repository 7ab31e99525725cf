"""What the HTML pages share."""

from importlib import resources

import jinja2
from markupsafe import Markup

from tilewright.version import VERSION


def template(package: str, name: str) -> jinja2.Template:
    """It is given the style sheet and the version, and can import this package's macros."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(home, ".") for home in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = Markup((resources.files(__package__) / "page.css").read_text())
    return environment.get_template(name, globals={"style": style, "version": VERSION})
