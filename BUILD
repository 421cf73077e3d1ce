# For Bazel 7. The libraries' deps are the import rules in pyproject.toml. Other packages come from
# the Python on the PATH, so activate .venv first.

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

exports_files(["LICENSE"])

py_library(
    name = "calm_kernels",
    srcs = glob(["kernels/calm_kernels/**/*.py"]),
    imports = ["kernels"],
)

[
    py_library(
        name = name,
        srcs = glob([name + "/**/*.py"]),
        data = glob(
            [name + "/**/templates/*"],
            allow_empty = True,
        ),
        deps = deps,
    )
    for name, deps in {
        "common_jax": [":calm_kernels"],
        "calm_jax": [
            ":calm_kernels",
            ":common_jax",
        ],
        "thcm_jax": [
            ":calm_kernels",
            ":common_jax",
        ],
        "experiments": [
            ":calm_jax",
            ":calm_kernels",
            ":common_jax",
            ":thcm_jax",
        ],
    }.items()
]

# With legacy_create_init, Bazel would add kernels/__init__.py, which breaks transformers.
[
    py_binary(
        name = name,
        srcs = ["experiments/%s.py" % name],
        legacy_create_init = False,
        deps = [":experiments"],
    )
    for name in [
        "benchmark",
        "cli",
        "cross_validate",
        "evaluate",
        "explain",
        "planted_edges",
        "predict",
        "recalibrate",
        "run",
        "structure",
        "sweep",
    ]
]

py_library(
    name = "checks",
    testonly = True,
    srcs = glob([".ci/*.py"]),
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        ["tests/**/*.py"],
        exclude = ["tests/**/test_*.py"],
    ),
    data = [
        "BUILD",
        "CHANGELOG.md",
        "LICENSE",
        "README.md",
        "pyproject.toml",
        "requirements.lock",
        "setup.py",
    ] + glob(
        [
            "docs/**",
            "tests/**",
        ],
        exclude = [
            "**/*.py",
            "**/__pycache__/**",
        ],
    ),
    deps = [
        ":checks",
        ":experiments",
    ],
)

[
    py_test(
        name = path.removesuffix(".py"),
        size = "large",
        srcs = [
            path,
            "tests/bazel_main.py",
        ],
        args = [path],
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        deps = [":test_support"],
    )
    for path in glob(["tests/**/test_*.py"])
]
