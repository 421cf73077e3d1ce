"""What every command does around its work: flags, logging, and errors without a traceback."""

import logging
import sys
from collections.abc import Callable

from absl import app, flags

from common_jax.cache_folder import cache_folder
from common_jax.errors import InputError, UserError

_OUR_LOGGERS = ("calm_jax", "thcm_jax", "calm_kernels", "common_jax", "experiments", "__main__")


def run_command(
    main: Callable[[], None], parse_flags: Callable[[list[str]], list[str]] | None = None
) -> None:
    """Parses the flags and runs `main`. A `UserError` ends it with its message and status 1."""

    def checked_main(arguments: list[str]) -> None:
        if arguments[1:]:
            raise InputError(f"Unexpected argument {arguments[1]!r}. Write flags as --name=value.")
        _set_up_logging()
        main()

    try:
        app.run(checked_main, flags_parser=parse_flags or app.parse_flags_with_usage)
    except (UserError, flags.Error) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except SystemExit:
        # absl ends with status 1 after giving help.
        if {"-?", "--help", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
            sys.exit(0)
        raise


def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, in `JAX_COMPILATION_CACHE_DIR` or the user's cache."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))


def _set_up_logging() -> None:
    """Our own progress, and only the warnings of the libraries."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%X", force=True)
    flags.FLAGS["verbosity"].value = -1
    logging.getLogger().setLevel(logging.WARNING)
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)
