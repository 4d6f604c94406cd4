# Runs in a guest, as the user who logs in. It serves one SSH connection on its standard input and output.
set -eu
host_key=$CUBEWEB_SSH_HOST_KEY client_key=$CUBEWEB_SSH_CLIENT_KEY
unset CUBEWEB_SSH_HOST_KEY CUBEWEB_SSH_CLIENT_KEY

first_program() {
  for found; do [ ! -x "$found" ] || return 0; done
  return 1
}

first_program /usr/sbin/sshd /usr/bin/sshd /usr/local/sbin/sshd /usr/lib/cubeweb/sshd || exit 127
sshd=$found
# sshd discards a subsystem's errors, so this one is written to the connection's own.
sftp="echo 'scp and sftp need the package openssh-sftp-server in the image.' >/proc/$$/fd/2; exit 1"
if first_program /usr/lib/openssh/sftp-server /usr/libexec/openssh/sftp-server /usr/lib/ssh/sftp-server \
  /usr/libexec/ssh/sftp-server /usr/libexec/sftp-server; then
  sftp="exec $found"
fi
[ -d /run/sshd ] || [ ! -w /run ] || mkdir -p /run/sshd

# The folder of a connection that was cut off is still there.
for folder in /dev/shm/cubeweb-ssh.*; do
  if [ -O "$folder" ] && [ ! -d "/proc/${folder##*.}" ]; then rm -rf "$folder"; fi
done
folder=/dev/shm/cubeweb-ssh.$$ mask=$(umask)
umask 077
mkdir "$folder"
trap 'rm -rf "$folder"' EXIT
printf '%s\n' "$host_key" >"$folder/host-key"
printf '%s\n' "$client_key" >"$folder/client-key"

# sshd clears the environment, so each session first gets the sandbox's variables back.
unset TERM PWD OLDPWD SHLVL
{
  export -p
  printf '%s\n' \
    '[ -n "${SSH_ORIGINAL_COMMAND-}" ] || exec "$SHELL" -l' \
    'set -- "$SSH_ORIGINAL_COMMAND"; unset SSH_ORIGINAL_COMMAND' \
    "case \$1 in cubeweb-sftp*) $sftp ;; esac" \
    'exec "$SHELL" -c "$1"'
} >"$folder/session"
printf '%s\n' \
  "HostKey $folder/host-key" "AuthorizedKeysFile $folder/client-key" "ForceCommand exec /bin/sh $folder/session" \
  "Subsystem sftp cubeweb-sftp" "AuthenticationMethods publickey" "StrictModes no" "LoginGraceTime 0" \
  "PrintMotd no" "PidFile none" "LogLevel FATAL" "MaxSessions 100" "AcceptEnv *" "StreamLocalBindUnlink yes" \
  >"$folder/config"
umask "$mask"
"$sshd" -i -e -f "$folder/config" || exit 1
