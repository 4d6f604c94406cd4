"""The fields that Kubernetes 1.34 has and the few that we add, for telling a slip from a real one."""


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
    hostnameOverride imagePullSecrets initContainers network nodeName nodeSelector onEviction os overhead
    preemptionPolicy priority priorityClassName privateNetwork readinessGates resourceClaims resources
    restartPolicy runtimeClassName schedulerName schedulingGates securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds
    tolerations topologySpreadConstraints volumes idleAfter onIdle checkpointEvery outputs""")
POD_TEMPLATE = _fields("metadata spec")
CONTAINER = _fields("""
    args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe
    resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
    terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir""")
RESOURCES = _fields("claims limits requests")
PORT = _fields("containerPort hostIP hostPort name protocol")
NODE_SPEC = _fields("allocatableCap configSource externalID podCIDR podCIDRs providerID taints unschedulable")
NODE_STATUS = _fields("""
    addresses allocatable capacity conditions config daemonEndpoints features images nodeInfo phase
    runtimeHandlers volumesAttached volumesInUse""")
REPLICATED_SPEC = _fields("""
    minReadySeconds ordinals paused persistentVolumeClaimRetentionPolicy podManagementPolicy
    progressDeadlineSeconds replicas revisionHistoryLimit selector serviceName strategy template
    updateStrategy volumeClaimTemplates""")
PRIORITY_CLASS = _fields("""
    apiVersion description globalDefault kind metadata preemptionPolicy terminateIfPauseFails value""")
BUDGET_SPEC = _fields("maxUnavailable minAvailable selector unhealthyPodEvictionPolicy")
DEPLOYMENT_SPEC = _fields("""
    minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit sandbox selector strategy
    template""")
SECURITY_CONTEXT = _fields("""
    allowPrivilegeEscalation appArmorProfile capabilities fsGroup fsGroupChangePolicy privileged procMount
    readOnlyRootFilesystem runAsGroup runAsNonRoot runAsUser seLinuxChangePolicy seLinuxOptions seccompProfile
    supplementalGroups supplementalGroupsPolicy sysctls windowsOptions""")
VOLUME = _fields("""
    configMap csi downwardAPI emptyDir ephemeral hostPath image iscsi name nfs persistentVolumeClaim projected
    secret""")
VOLUME_MOUNT = _fields("mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr")
CLAIM_SPEC = _fields("""
    accessModes dataSource dataSourceRef resources selector storageClassName volumeAttributesClassName
    volumeMode volumeName""")
AUTOSCALER_SPEC = _fields(
    "behavior maxReplicas metrics minReplicas scaleTargetRef targetCPUUtilizationPercentage"
)
SERVICE_SPEC = _fields("""
    allocateLoadBalancerNodePorts clusterIP clusterIPs externalIPs externalName externalTrafficPolicy
    healthCheckNodePort internalTrafficPolicy ipFamilies ipFamilyPolicy loadBalancerClass loadBalancerIP
    loadBalancerSourceRanges ports publishNotReadyAddresses selector sessionAffinity sessionAffinityConfig
    trafficDistribution type""")
STATEFUL_SET_SPEC = REPLICATED_SPEC - _fields("paused progressDeadlineSeconds strategy") | {"sandbox"}
JOB_SPEC = _fields("""
    activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy
    manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy selector successPolicy
    suspend template ttlSecondsAfterFinished sandbox gang variables""")
CRON_JOB_SPEC = _fields("""
    concurrencyPolicy failedJobsHistoryLimit jobTemplate schedule startingDeadlineSeconds
    successfulJobsHistoryLimit suspend timeZone""")
