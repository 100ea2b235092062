"""How the linker reads text: as atoms, which may be narrowed to stems or folded."""
