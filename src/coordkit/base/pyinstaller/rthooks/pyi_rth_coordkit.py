"""Runs before the application's script, and in its place if the launcher has started this process."""


def _run_coordkit_program() -> None:
    import sys

    vars(sys)["_runs_coordkit_programs"] = True
    if sys.argv[1:3] == ["-P", "-m"] and sys.argv[3:]:
        import runpy

        from coordkit.base.launcher import PROGRAMS

        if (program := sys.argv[3]) in PROGRAMS:
            del sys.argv[1:4]
            runpy.run_module(program, run_name="__main__", alter_sys=True)
            sys.exit()


_run_coordkit_program()
del _run_coordkit_program  # the script gets this namespace
