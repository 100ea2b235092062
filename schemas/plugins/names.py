"""The syntax of a reference to the user's code, which is `module:name`."""


def is_reference(name: object) -> bool:
    if not isinstance(name, str):
        return False
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), attribute])


def module_of(reference: str) -> str:
    return reference.partition(":")[0]


def top_package(module: str) -> str:
    return module.partition(".")[0]
