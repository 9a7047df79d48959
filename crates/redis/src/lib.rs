//! The Redis protocol, commands and Lua scripting for nxkv.
