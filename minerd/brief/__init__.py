"""The brief: what an agent needs to know about one item, as Markdown of a bounded size.

`service` gathers the `material` from the stores and from GitHub, and the rest is pure. `render`
assembles the sections, using `checks` for failed CI and `comments` for what people wrote. `excerpt`
picks the lines of a CI log that show the failure, `layout` shares the size limit among the pieces,
and `quoting` keeps other people's text from escaping into the brief's own.
"""
