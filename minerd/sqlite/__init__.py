"""The engine under the stores: opener, writer, migrations and guard."""
