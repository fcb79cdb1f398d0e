"""Turns a container's launch into the `Spawn` that the launcher carries out."""

from collections.abc import Set

from aioyarn.actors.node.container import environment, functions, limits, tenant
from aioyarn.actors.node.container.state_machine import Version
from aioyarn.actors.node.launcher.handle import python_command
from aioyarn.protocols.messages.container import NodeConfig
from aioyarn.protocols.messages.launcher import Directory, Spawn
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.sandbox import TEMP_FOLDER, WORK_FOLDER


def has_own_folder(launch: LaunchContainer) -> bool:
    """Whether it gets a folder with the `OWN_FOLDERS` in it: a tenant's, or a job with `disk` or files."""
    job = launch.job
    return launch.confinement is not None or (job is not None and (job.disk is not None or job.has_files))


def shares_folder(launch: LaunchContainer) -> bool:
    """Whether the container's folder lies inside one that all of its application's containers may read.

    In YARN an application's containers can read each other's files, and Spark's shuffle relies on that.
    """
    return launch.confinement is not None and launch.job is None


def folder_name(launch: LaunchContainer) -> str:
    """Return the name, under the node's work/, of the folder that is removed with the container.

    An own folder's name is short because programs bind Unix sockets in TMPDIR, and those take 107 bytes.
    """
    container = launch.container
    if not has_own_folder(launch):
        return container
    name = ".".join(map(str, (container.epoch, *container.numbers[1:])))
    return f"{container.numbers[1]}/{name}" if shares_folder(launch) else name


def container_folder(node: NodeConfig, launch: LaunchContainer) -> str:
    """Return the folder that is removed with the container, or "" for a host's command, which has none."""
    has_folder = launch.job is None or launch.job.function is not None or has_own_folder(launch)
    return f"{node.folder}/work/{folder_name(launch)}" if has_folder else ""


def make_spawn(
    node: NodeConfig, launch: LaunchContainer, version: Version, log_prefix: str, old_links: Set[str] | None
) -> Spawn:
    """Describe the process for `version`. `old_links` are those that the previous version had."""
    job, context = launch.job, version.context
    secrets = {**context.files, **launch.files}
    folder = container_folder(node, launch)
    own_folder = folder if has_own_folder(launch) else ""
    if job is None:
        cwd = local_dir = f"{own_folder}/{WORK_FOLDER}" if own_folder else folder
        log_dir = log_prefix.rstrip("/")
        stale_links = sorted((old_links or set()) - version.links.keys())
        files = {f".{name.lower()}": content for name, content in secrets.items()}
        directory = Directory(version.links, stale_links, files)
    else:
        cwd, directory = f"{own_folder}/{WORK_FOLDER}" if own_folder and job.in_own_folder else job.cwd, None
        local_dir = log_dir = f"{own_folder}/{TEMP_FOLDER}" if own_folder else f"{node.folder}/scratch"
    variables = environment.container_variables(launch, node.id, cwd, local_dir, log_dir)
    for name in secrets:
        variables[name] = f"{cwd}/.{name.lower()}"
    inherited = node.environment
    if launch.confinement is not None or (job is not None and (job.limit_threads or job.function)):
        inherited = inherited | limits.thread_variables(launch, context)
    if own_folder:
        inherited = tenant.with_own_folder(inherited, launch.confinement, own_folder)
        context = tenant.without_shared_folders(context, node.environment)
    argv, env = environment.command_line(context, inherited, variables)
    if job is not None and job.streaming:
        argv = python_command("aioyarn.mapreduce.task")
    if (function := functions.function_launch(launch, folder, version.links)) is not None:
        argv = functions.interpreter_command()
    own_log_dir = None if job else log_dir
    return Spawn(
        container=str(launch.container),
        argv=argv,
        env=env,
        cwd=cwd,
        log_prefix=log_prefix,
        log_limit=node.log_limit,
        kill_grace=node.kill_grace if job is None or job.kill_grace is None else job.kill_grace,
        memory_limit=launch.resource.memory * MIB if job is None or job.limit_memory else None,
        input=job.input if job else None,
        streams_stdin=job is not None and job.streams_stdin,
        directory=directory,
        own_folder=own_folder,
        is_last_process=bool(own_folder) and job is not None and job.probe is None,
        tenant=tenant.tenant_access(launch, version, node.folder, own_folder, own_log_dir),
        limits=limits.launcher_limits(node, launch, tuple(filter(None, (folder, own_log_dir)))),
        function=function,
        reuse=launch.reuse,
    )
