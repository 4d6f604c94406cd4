"""The version of CubeWeb. The guest agent carries this module too."""

VERSION = "0.2.0"
FIRST_RELEASE = "0.1.0"  # Its nodes and agents do not state their version.
