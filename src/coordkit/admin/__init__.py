"""Operating an ensemble: online through a connected client, and offline on a stopped member's files."""

from typing import TYPE_CHECKING

from coordkit.base.exports import export_lazily

if TYPE_CHECKING:
    from coordkit.admin.alerting import Collector as Collector
    from coordkit.admin.alerting import collector as collector
    from coordkit.admin.backups import Backup as Backup
    from coordkit.admin.backups import backup as backup
    from coordkit.admin.checking import Contents as Contents
    from coordkit.admin.checking import Findings as Findings
    from coordkit.admin.checking import check as check
    from coordkit.admin.leadership import hand_over as hand_over
    from coordkit.admin.leadership import leader as leader
    from coordkit.admin.membership import Members as Members
    from coordkit.admin.membership import add_members as add_members
    from coordkit.admin.membership import members as members
    from coordkit.admin.membership import promote_members as promote_members
    from coordkit.admin.membership import remove_members as remove_members
    from coordkit.admin.recovering import recover as recover
    from coordkit.admin.recovering import set_aside as set_aside
    from coordkit.admin.restoring import Restored as Restored
    from coordkit.admin.restoring import restore as restore
    from coordkit.admin.zookeeper.exporting import Exported as Exported
    from coordkit.admin.zookeeper.exporting import export_zookeeper as export_zookeeper
    from coordkit.admin.zookeeper.importing import Imported as Imported
    from coordkit.admin.zookeeper.importing import import_zookeeper as import_zookeeper

export_lazily()
