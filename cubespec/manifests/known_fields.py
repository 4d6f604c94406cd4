"""The fields that Kubernetes 1.34 has, for telling a slip from one that has no bearing on placement."""


def _fields(names: str) -> frozenset[str]:
    return frozenset(names.split())


OBJECT = _fields("apiVersion kind metadata spec status")
LIST = _fields("apiVersion kind metadata items")
METADATA = _fields("""
    annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generateName
    generation labels managedFields name namespace ownerReferences resourceVersion selfLink uid""")
POD_SPEC = _fields("""
    activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname
    hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead preemptionPolicy
    priority priorityClassName readinessGates resourceClaims resources restartPolicy runtimeClassName
    schedulerName schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN
    shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints
    volumes""")
POD_TEMPLATE = _fields("metadata spec")
CONTAINER = _fields("""
    args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe
    resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
    terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir""")
RESOURCES = _fields("claims limits requests")
PORT = _fields("containerPort hostIP hostPort name protocol")
NODE_SPEC = _fields("configSource externalID podCIDR podCIDRs providerID taints unschedulable")
NODE_STATUS = _fields("""
    addresses allocatable capacity conditions config daemonEndpoints features images nodeInfo phase
    runtimeHandlers volumesAttached volumesInUse""")
REPLICATED_SPEC = _fields("""
    minReadySeconds ordinals paused persistentVolumeClaimRetentionPolicy podManagementPolicy
    progressDeadlineSeconds replicas revisionHistoryLimit selector serviceName strategy template
    updateStrategy volumeClaimTemplates""")
PRIORITY_CLASS = _fields("apiVersion description globalDefault kind metadata preemptionPolicy value")
BUDGET_SPEC = _fields("maxUnavailable minAvailable selector unhealthyPodEvictionPolicy")
