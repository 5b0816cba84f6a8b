"""The versions of the libraries whose releases can change a result."""

from importlib.metadata import version

_CORE_LIBRARIES = ("mogecash", "numpy", "scipy", "pandas", "scikit-learn", "lightgbm", "joblib", "moocore")


def get_installed_versions(*extra_libraries: str) -> dict[str, str]:
    """Return the installed version of each core library and of each of `extra_libraries`, by name."""
    return {name: version(name) for name in (*_CORE_LIBRARIES, *extra_libraries)}
