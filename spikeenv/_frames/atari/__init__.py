"""The emulator, the table of games, and the stages that draw their scenery."""
