"""The calls of Windows that Python lacks: for locks, and for who may open a file."""

import sys

assert sys.platform == "win32"

import ctypes
import functools
import msvcrt
import os
from ctypes import POINTER, byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from typing import Any

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)


def declare(library: ctypes.CDLL, name: str, *arguments: Any, result: Any = BOOL, failure: Any = 0) -> Any:
    """A function that raises OSError where it would return `failure`."""

    def check(value: Any, *_: object) -> Any:
        if (value or 0) == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = library[name]
    function.argtypes, function.restype, function.errcheck = arguments, result, check
    return function


class _Overlapped(ctypes.Structure):
    _fields_ = (("status", LPVOID), ("size", LPVOID), ("offset", DWORD), ("high", DWORD), ("event", HANDLE))


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", DWORD), ("descriptor", LPVOID), ("inherited", BOOL))


_lock = declare(kernel32, "LockFileEx", HANDLE, DWORD, DWORD, DWORD, DWORD, POINTER(_Overlapped))
_unlock = declare(kernel32, "UnlockFileEx", HANDLE, DWORD, DWORD, DWORD, POINTER(_Overlapped))
_create_file = declare(
    kernel32,
    "CreateFileW",
    *(LPCWSTR, DWORD, DWORD, POINTER(_SecurityAttributes), DWORD, DWORD, HANDLE),
    result=HANDLE,
    failure=HANDLE(-1).value,
)
_close = declare(kernel32, "CloseHandle", HANDLE)
_free = declare(kernel32, "LocalFree", LPVOID, result=LPVOID, failure=None)
_open_token = declare(_advapi32, "OpenProcessToken", HANDLE, DWORD, POINTER(HANDLE))
_read_token = declare(_advapi32, "GetTokenInformation", HANDLE, ctypes.c_int, LPVOID, DWORD, POINTER(DWORD))
_sid_to_text = declare(_advapi32, "ConvertSidToStringSidW", LPVOID, POINTER(LPWSTR))
_parse_security = declare(
    _advapi32, "ConvertStringSecurityDescriptorToSecurityDescriptorW", LPCWSTR, DWORD, POINTER(LPVOID), LPVOID
)
_get_security = declare(_advapi32, "GetFileSecurityW", LPCWSTR, DWORD, LPVOID, DWORD, POINTER(DWORD))
_set_security = declare(_advapi32, "SetFileSecurityW", LPCWSTR, DWORD, LPVOID)
_get_owner = declare(_advapi32, "GetSecurityDescriptorOwner", LPVOID, POINTER(LPVOID), POINTER(BOOL))

_FAIL_AT_ONCE, _EXCLUSIVE, _ERROR_LOCK_VIOLATION = 1, 2, 33
_THIS_PROCESS, _TOKEN_QUERY, _TOKEN_USER, _TOKEN_OWNER = -1, 8, 1, 4
_OWNER, _PROTECTED_DACL = 0x1, 0x8000_0004
_READ, _WRITE, _APPEND, _SHARE_ALL, _NORMAL = 0x8000_0000, 0x4000_0000, 0x4, 0x7, 0x80
_DISPOSITIONS = {os.O_CREAT | os.O_EXCL: 1, os.O_CREAT | os.O_TRUNC: 2, 0: 3, os.O_CREAT: 4}


def lock_byte(handle: int, offset: int, *, shared: bool, wait: bool) -> bool:
    flags = (0 if shared else _EXCLUSIVE) | (0 if wait else _FAIL_AT_ONCE)
    try:
        _lock(handle, flags, 0, 1, 0, _Overlapped(offset=offset))
    except OSError as error:
        if error.winerror != _ERROR_LOCK_VIOLATION:
            raise
        return False
    return True


def unlock_byte(handle: int, offset: int) -> None:
    _unlock(handle, 0, 1, 0, _Overlapped(offset=offset))


def _sid_text(sid: LPVOID) -> str:
    _sid_to_text(sid, byref(text := LPWSTR()))
    try:
        return str(text.value)
    finally:
        _free(text)


@functools.cache
def own_sids() -> tuple[str, str]:
    """This user, and the owner of what it creates: the Administrators, if it runs as one."""
    _open_token(_THIS_PROCESS, _TOKEN_QUERY, byref(token := HANDLE()))

    def read(kind: int) -> str:
        _read_token(token, kind, answer := ctypes.create_string_buffer(256), len(answer), byref(DWORD()))
        return _sid_text(LPVOID.from_buffer(answer))

    try:
        return read(_TOKEN_USER), read(_TOKEN_OWNER)
    finally:
        _close(token)


@functools.cache
def _private(inheritance: str) -> LPVOID:
    """Owned by this user, and open to it, the system and the Administrators, who can take anything anyway."""
    user = own_sids()[0]
    entries = "".join(f"(A;{inheritance};FA;;;{who})" for who in (user, "SY", "BA"))
    _parse_security(f"O:{user}D:P{entries}", 1, byref(descriptor := LPVOID()), None)
    return descriptor


def restrict(path: str) -> None:
    private = _private("OICI" if os.path.isdir(path) else "")
    _set_security(path, _PROTECTED_DACL, private)
    _set_security(path, _OWNER, private)  # which only the first step may have allowed


def owner_of(path: str) -> str:
    _get_security(path, _OWNER, descriptor := ctypes.create_string_buffer(512), 512, byref(DWORD()))
    _get_owner(descriptor, byref(sid := LPVOID()), byref(BOOL()))
    return _sid_text(sid) if sid else "nobody"


def open_private(path: str | os.PathLike[str], flags: int) -> int:
    """Unlike with `os.open`, others can rename and remove the file meanwhile, and appending is atomic."""
    writing = (_APPEND if flags & os.O_APPEND else _WRITE) if flags & (os.O_WRONLY | os.O_RDWR) else 0
    disposition = _DISPOSITIONS[flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)]
    security = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), _private(""), False)
    path = os.fspath(path)
    try:
        handle = _create_file(path, _READ | writing, _SHARE_ALL, security, disposition, _NORMAL, None)
    except OSError as error:
        error.filename = path
        raise
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT | flags & os.O_APPEND)
