"""The cascade's steps, one to a file. docs/rules.md says why each rule is safe."""
