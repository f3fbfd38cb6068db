"""The ament_python build of the package."""

from setuptools import setup

PACKAGE_NAME = "rscs6d_ros"

setup(
    name=PACKAGE_NAME,
    version="0.1.0",
    packages=[PACKAGE_NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE_NAME}"]),
        (f"share/{PACKAGE_NAME}", ["package.xml"]),
        (f"share/{PACKAGE_NAME}/config", ["config/parameters.yaml"]),
        (f"share/{PACKAGE_NAME}/launch", ["launch/rscs6d.launch.xml"]),
    ],
    entry_points={
        "console_scripts": [
            f"pick_node = {PACKAGE_NAME}.pick_node:main",
            f"tracking_node = {PACKAGE_NAME}.tracking_node:main",
        ]
    },
)
