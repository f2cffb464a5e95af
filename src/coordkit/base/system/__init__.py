"""What differs between POSIX and Windows. Each name is documented in posix.py.

The watchdog's part is apart, in the two `*_family` modules, so that nothing else has to import it.
"""

import sys

if sys.platform == "win32":
    from coordkit.base.system import windows as _this
else:
    from coordkit.base.system import posix as _this

SINCE_BOOT: int | None = _this.SINCE_BOOT
machine_time = _this.machine_time

pythons_below = _this.pythons_below
apart = _this.apart
handle_of = _this.handle_of
leave_parent = _this.leave_parent
shed_habits = _this.shed_habits
habits = _this.habits
check_command = _this.check_command

CAN_REMOVE_OPEN_FILES = _this.CAN_REMOVE_OPEN_FILES
NO_FOLLOW = _this.NO_FOLLOW
open_private = _this.open_private
duplicate = _this.duplicate
restrict_folder = _this.restrict_folder
other_owner = _this.other_owner
is_root = _this.is_root

try_lock = _this.try_lock
wait_for_lock = _this.wait_for_lock
unlock = _this.unlock
share_folder = _this.share_folder

listen_at = _this.listen_at
dial = _this.dial
is_listening = _this.is_listening
