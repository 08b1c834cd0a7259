"""In the reference, a method that overrides another and has no docstring shows its parent's."""

import griffe


class InheritDocstrings(griffe.Extension):
    def on_class(self, *, cls, **_):
        for name, member in cls.members.items():
            if name.startswith("_") or member.is_alias or member.docstring:
                continue
            earlier = (parent.members[name] for parent in cls.mro() if name in parent.members)
            member.docstring = next(filter(None, (each.docstring for each in earlier)), None)
