"""The files of Habitat-GS: navigation meshes and episodes."""
