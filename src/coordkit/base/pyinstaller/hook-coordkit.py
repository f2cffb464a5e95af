"""What a build needs beyond the imports that PyInstaller can see."""

from coordkit.base.launcher import PROGRAMS

hiddenimports = [*PROGRAMS, "anyio._backends._asyncio", "anyio._backends._trio"]
# attrs imports these at their first use, by name.
hiddenimports += ["attr.converters", "attr.filters", "attr.validators"]
hiddenimports += ["attrs.converters", "attrs.validators"]
